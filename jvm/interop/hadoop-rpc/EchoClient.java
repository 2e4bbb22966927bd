package croupier.interop;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.security.PrivilegedExceptionAction;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorCompletionService;
import java.util.concurrent.Executors;
import javax.security.sasl.SaslException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.ipc.ProtobufRpcEngine2;
import org.apache.hadoop.ipc.ProtocolProxy;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.ipc.RemoteException;
import org.apache.hadoop.ipc.RpcClientUtil;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.thirdparty.protobuf.RpcController;
import org.apache.hadoop.thirdparty.protobuf.StringValue;

/** Hadoop's own client, on a connection of its own. xtask/src/interop/hadoop/probe.rs has the steps. */
final class EchoClient {
  private static final long PATIENCE_MS = 60_000;

  private final Configuration conf;
  private final InetSocketAddress address;
  private final boolean isProtobuf;
  private final Class<?> protocol;
  private final Object proxy;

  /** A token's holder has another name, so that a reply shows whom the server took it for. */
  EchoClient(Arguments arguments) throws Exception {
    this(arguments, new Configuration(), UserGroupInformation.createRemoteUser("bob"));
  }

  EchoClient(Arguments arguments, Configuration conf, UserGroupInformation user) throws Exception {
    this.conf = conf;
    Map<String, String> given = arguments.all();
    address = NetUtils.createSocketAddr(arguments.text("address"));
    isProtobuf = arguments.text("engine").equals("Protobuf");
    String variant = given.getOrDefault("variant", "Echo");
    protocol = Class.forName(Protocols.class.getName() + "$" + arguments.text("engine") + variant);
    if (isProtobuf) {
      RPC.setProtocolEngine(conf, protocol, ProtobufRpcEngine2.class);
    }
    if (given.containsKey("pingMillis")) {
      conf.set("ipc.ping.interval", arguments.text("pingMillis"));
    }
    if (given.containsKey("token")) {
      user.addToken(Tokens.token(arguments.text("token"), arguments.text("password")));
      conf.set("hadoop.rpc.protection", arguments.text("protection"));
    }
    if (given.containsKey("impersonate")) {
      user = UserGroupInformation.createProxyUser(arguments.text("impersonate"), user);
    }
    PrivilegedExceptionAction<Object> waitForProxy =
        () -> RPC.waitForProxy(protocol, RPC.getProtocolVersion(protocol), address, conf, PATIENCE_MS);
    proxy = user.doAs(waitForProxy);
  }

  static Map<String, ?> probe(Arguments arguments) throws Exception {
    return new EchoClient(arguments).outcomeOf(arguments.text("step"));
  }

  /** Takes one step, and reports its result or the exception behind its failure. */
  Map<String, ?> outcomeOf(String step) {
    try {
      return Map.of("outcome", step(step));
    } catch (Exception failure) {
      Throwable cause = failure;
      while (!(cause instanceof RemoteException) && cause.getCause() != null) {
        cause = cause.getCause();
      }
      return Map.of("outcome", describe(cause));
    }
  }

  private static String describe(Throwable failure) {
    if (!(failure instanceof RemoteException remote)) {
      return (failure instanceof SaslException ? "refused to authenticate: " : "") + failure;
    }
    int code = remote.getErrorCode() == null ? 0 : remote.getErrorCode().getNumber();
    return remote.getClassName() + " (" + code + "): " + remote.getMessage();
  }

  private String step(String step) throws Exception {
    return switch (step) {
      case "large" -> {
        String text = "é€😀".repeat(25_000);
        yield echo(text).equals(text) ? "same" : "different";
      }
      case "shift" -> {
        Point[] points = {new Point("a", 1), null, new Point("b", -300)};
        int[] offsets = {10, 0, -70_000};
        yield Arrays.toString(((Protocols.WritableEcho) proxy).shift(points, offsets));
      }
      case "signature" -> matchesSignature() ? "same" : "different";
      case "flood" -> firstOfMany(() -> call("act", "hang"));
      case "missing" -> call("missing", "");
      default -> call("act", step);
    };
  }

  String echo(String text) throws Exception {
    return isProtobuf
        ? ((Protocols.ProtobufEcho) proxy).echo(null, StringValue.of(text)).getValue()
        : ((Protocols.WritableEcho) proxy).echo(new Text(text)).toString();
  }

  private String call(String name, String text) throws ReflectiveOperationException {
    if (!isProtobuf) {
      return protocol.getMethod(name, Text.class).invoke(proxy, new Text(text)).toString();
    }
    Object reply =
        protocol
            .getMethod(name, RpcController.class, StringValue.class)
            .invoke(proxy, null, StringValue.of(text));
    return ((StringValue) reply).getValue();
  }

  private boolean matchesSignature() throws IOException {
    if (isProtobuf) {
      RPC.RpcKind kind = RPC.RpcKind.RPC_PROTOCOL_BUFFER;
      return RpcClientUtil.isMethodSupported(proxy, protocol, kind, Protocols.VERSION, "act");
    }
    ProtocolProxy<Protocols.WritableEcho> writable =
        RPC.waitForProtocolProxy(Protocols.WritableEcho.class, Protocols.VERSION, address, conf);
    return writable.getProxy().getProtocolVersion(Protocols.WRITABLE, 0) == Protocols.VERSION
        && writable.isMethodSupported("shift", Point[].class, int[].class);
  }

  private static String firstOfMany(Callable<String> call) throws Exception {
    ExecutorCompletionService<String> calls =
        new ExecutorCompletionService<>(Executors.newCachedThreadPool());
    for (int i = 0; i < 4; i++) {
      calls.submit(call);
    }
    return calls.take().get();
  }
}
