package croupier.yarn;

import java.io.ByteArrayOutputStream;
import java.io.Closeable;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ipc.ProtobufRpcEngine2;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.net.StandardSocketFactory;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.thirdparty.protobuf.CodedOutputStream;
import org.apache.hadoop.thirdparty.protobuf.Empty;
import org.apache.hadoop.thirdparty.protobuf.RpcController;
import org.apache.hadoop.thirdparty.protobuf.ServiceException;

/** Calls the daemon that a state directory names. Make a new one after a failure. */
final class ControlClient implements Closeable {
  private static final String CALLER = "nodemanager";
  private static final String PROTECTION = "hadoop.rpc.protection";
  private static final int CONNECT_MILLIS = 2000;
  private static final int CALL_MILLIS = 15_000;
  private static final int MAX_REPLY_BYTES = 4 << 20;

  /** Hadoop keeps one client, with one set of settings, for each class of socket factory. */
  private static final class OwnSockets extends StandardSocketFactory {}

  private interface Method {
    Empty call(RpcController unused, Empty request) throws ServiceException;
  }

  private interface Request {
    void writeTo(CodedOutputStream fields) throws IOException;
  }

  final String address;
  private final ControlKey key;
  private final ControlProtocol proxy;

  ControlClient(Path stateDirectory, Configuration nodeManagerConf) throws IOException {
    byte[] line = Files.readAllBytes(stateDirectory.resolve("control.address"));
    address = new String(line, StandardCharsets.UTF_8).trim();
    key = new ControlKey(stateDirectory.resolve("control.key"));
    InetSocketAddress socket = NetUtils.createSocketAddr(address);
    UserGroupInformation user = UserGroupInformation.createRemoteUser(CALLER);
    user.addToken(key.token(CALLER));
    proxy = RPC.getProtocolProxy(ControlProtocol.class, 1, socket, user,
        clientConf(nodeManagerConf), new OwnSockets(), CALL_MILLIS, null).getProxy();
  }

  void applicationStarted(String appId, ServiceData data) throws IOException {
    call(proxy::applicationStarted, fields -> {
      fields.writeString(1, appId);
      if (data.secret.length > 0) {
        fields.writeByteArray(2, key.seal(appId, data.secret));
      }
      fields.writeBool(3, data.recoveryDisabled);
    });
  }

  /** Leaves the files alone: the NodeManager is already deleting them. */
  void applicationStopped(String appId) throws IOException {
    call(proxy::applicationStopped, fields -> fields.writeString(1, appId));
  }

  Fields getMetrics() throws IOException {
    return call(proxy::getMetrics, fields -> {});
  }

  @Override
  public void close() {
    RPC.stopProxy(proxy);
  }

  private static Fields call(Method method, Request request) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    CodedOutputStream fields = CodedOutputStream.newInstance(bytes);
    request.writeTo(fields);
    fields.flush();
    try {
      return new Fields(method.call(null, Empty.parseFrom(bytes.toByteArray())).getUnknownFields());
    } catch (ServiceException failure) {
      Throwable cause = failure.getCause();
      throw cause instanceof IOException ? (IOException) cause : new IOException(failure);
    }
  }

  /** A cluster's own settings wait for minutes; the event sender retries by itself. */
  private static Configuration clientConf(Configuration nodeManagerConf) {
    Configuration conf = new Configuration(false);
    RPC.setProtocolEngine(conf, ControlProtocol.class, ProtobufRpcEngine2.class);
    conf.set(PROTECTION, nodeManagerConf.get(PROTECTION, "authentication"));
    conf.setInt("ipc.client.connect.timeout", CONNECT_MILLIS);
    conf.setInt("ipc.client.connect.max.retries", 0);
    conf.setInt("ipc.client.connect.max.retries.on.timeouts", 0);
    conf.setBoolean("ipc.client.ping", false);
    conf.setInt("ipc.maximum.response.length", MAX_REPLY_BYTES);
    return conf;
  }
}
