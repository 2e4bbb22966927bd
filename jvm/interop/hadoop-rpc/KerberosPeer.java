package croupier.interop;

import java.io.IOException;
import java.security.PrivilegedExceptionAction;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.security.SecurityUtil;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.authorize.PolicyProvider;
import org.apache.hadoop.security.authorize.ProxyUsers;
import org.apache.hadoop.security.authorize.Service;
import org.apache.hadoop.yarn.api.ApplicationClientProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.GetNewApplicationRequest;
import org.apache.hadoop.yarn.api.protocolrecords.KillApplicationRequest;
import org.apache.hadoop.yarn.api.protocolrecords.SubmitApplicationRequest;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.util.Records;

/**
 * Hadoop's RPC on a secure cluster, whose files are in the directory {@code conf} of each command.
 * A caller logs in by {@code principal} and {@code keytab}, or by a ticket {@code cache}, and may
 * {@code impersonate} a user.
 */
public final class KerberosPeer {
  private final Map<String, UserGroupInformation> logins = new HashMap<>();
  private final Map<String, EchoClient> clients = new HashMap<>();
  private boolean isConfigured;

  private KerberosPeer() {}

  public static void main(String[] unused) throws IOException {
    KerberosPeer peer = new KerberosPeer();
    Map<String, Command> commands =
        Map.of("serve", peer::serve, "call", peer::call, "submit", peer::submit, "kill", peer::kill);
    Command.serve(commands::get);
    System.exit(0);
  }

  private Configuration read(Arguments arguments) {
    Configuration conf = new Configuration();
    conf.addResource(new Path(arguments.text("conf"), "core-site.xml"));
    conf.addResource(new Path(arguments.text("conf"), "hadoop-policy.xml"));
    if (!isConfigured) {
      UserGroupInformation.setConfiguration(conf);
      ProxyUsers.refreshSuperUserGroupsConfiguration(conf);
      isConfigured = true;
    }
    return conf;
  }

  /** Starts an echo server, and reports its address. */
  private Map<String, ?> serve(Arguments arguments) throws Exception {
    Configuration conf = read(arguments);
    SecurityUtil.login(conf, "echo.keytab", Protocols.PRINCIPAL_KEY, "localhost");
    RPC.Server server = EchoServer.build(EchoServer.builder(conf));
    server.refreshServiceAclWithLoadedConfiguration(conf, new Policy());
    server.start();
    return Map.of("address", "127.0.0.1:" + server.getPort());
  }

  /** Takes a {@code step}. Calls of one {@code session} and {@code engine} share a connection. */
  private Map<String, ?> call(Arguments arguments) throws Exception {
    Configuration conf = read(arguments);
    String session = arguments.text("session");
    String connection = session + arguments.text("engine");
    if (!logins.containsKey(session)) {
      logins.put(session, logIn(arguments));
    }
    if (!clients.containsKey(connection)) {
      logins.get(session).checkTGTAndReloginFromKeytab();
      clients.put(connection, new EchoClient(arguments, conf, logins.get(session)));
    }
    return clients.get(connection).outcomeOf(arguments.text("step"));
  }

  /** Submits an application that needs no NodeManager, and reports its id. */
  private Map<String, ?> submit(Arguments arguments) throws Exception {
    ApplicationClientProtocol manager = resourceManager(arguments);
    ApplicationId id =
        manager.getNewApplication(GetNewApplicationRequest.newInstance()).getApplicationId();
    ApplicationSubmissionContext application = Records.newRecord(ApplicationSubmissionContext.class);
    application.setApplicationId(id);
    application.setUnmanagedAM(true);
    application.setAMContainerSpec(Records.newRecord(ContainerLaunchContext.class));
    manager.submitApplication(SubmitApplicationRequest.newInstance(application));
    return Map.of("app", id);
  }

  private Map<String, ?> kill(Arguments arguments) throws Exception {
    ApplicationId id = ApplicationId.fromString(arguments.text("app"));
    resourceManager(arguments).forceKillApplication(KillApplicationRequest.newInstance(id));
    return Map.of();
  }

  private ApplicationClientProtocol resourceManager(Arguments arguments) throws Exception {
    Configuration conf = read(arguments);
    PrivilegedExceptionAction<ApplicationClientProtocol> connect =
        () -> ClientRMProxy.createRMProxy(conf, ApplicationClientProtocol.class);
    return logIn(arguments).doAs(connect);
  }

  private static UserGroupInformation logIn(Arguments arguments) throws IOException {
    return arguments.all().containsKey("cache")
        ? UserGroupInformation.getUGIFromTicketCache(arguments.text("cache"), null)
        : UserGroupInformation.loginUserFromKeytabAndReturnUGI(
            arguments.text("principal"), arguments.text("keytab"));
  }

  private static final class Policy extends PolicyProvider {
    @Override
    public Service[] getServices() {
      String key = "security.echo.protocol.acl";
      return new Service[] {
        new Service(key, ProtobufEcho.class), new Service(key, WritableEcho.class)
      };
    }
  }
}

/** Hadoop's service ACLs look a protocol's name up as a class. */
interface ProtobufEcho {}

/** The same for the other engine. */
interface WritableEcho {}
