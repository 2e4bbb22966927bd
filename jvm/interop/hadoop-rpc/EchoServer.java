package croupier.interop;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.ipc.ProtobufRpcEngine2;
import org.apache.hadoop.ipc.ProtocolSignature;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.ipc.Server;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.thirdparty.protobuf.BlockingService;
import org.apache.hadoop.thirdparty.protobuf.DescriptorProtos.FileDescriptorProto;
import org.apache.hadoop.thirdparty.protobuf.DescriptorProtos.ServiceDescriptorProto;
import org.apache.hadoop.thirdparty.protobuf.Descriptors;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.FileDescriptor;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.MethodDescriptor;
import org.apache.hadoop.thirdparty.protobuf.Message;
import org.apache.hadoop.thirdparty.protobuf.RpcController;
import org.apache.hadoop.thirdparty.protobuf.ServiceException;
import org.apache.hadoop.thirdparty.protobuf.StringValue;

/** Hadoop's RPC.Server on loopback, with both echo protocols. */
final class EchoServer {
  private EchoServer() {}

  /** With a `protection` it demands a token. If `cramped`, it has room for two calls. */
  static Map<String, ?> start(Arguments arguments) throws Exception {
    Configuration conf = new Configuration();
    RPC.Builder builder = builder(conf);
    if (arguments.all().containsKey("protection")) {
      conf.set("hadoop.security.authentication", "token");
      conf.set("hadoop.rpc.protection", arguments.text("protection"));
      builder.setSecretManager(new Tokens());
    }
    if (arguments.flag("cramped")) {
      conf.setBoolean("ipc.0.backoff.enable", true);
      builder.setNumHandlers(1).setQueueSizePerHandler(1);
    }
    RPC.Server server = build(builder);
    server.start();
    return Map.of("address", "127.0.0.1:" + server.getPort());
  }

  static RPC.Builder builder(Configuration conf) throws Descriptors.DescriptorValidationException {
    RPC.setProtocolEngine(conf, Protocols.ProtobufEcho.class, ProtobufRpcEngine2.class);
    return new RPC.Builder(conf)
        .setBindAddress("127.0.0.1")
        .setProtocol(Protocols.ProtobufEcho.class)
        .setInstance(new ProtobufService())
        .setNumHandlers(4);
  }

  @SuppressWarnings("deprecation")
  static RPC.Server build(RPC.Builder builder) throws IOException {
    org.apache.hadoop.ipc.WritableRpcEngine.ensureInitialized();
    RPC.Server server = builder.build();
    server.addProtocol(
        RPC.RpcKind.RPC_WRITABLE, Protocols.WritableEcho.class, new WritableService());
    return server;
  }

  private static String act(String action) throws IOException {
    try {
      switch (action) {
        case "fail" -> throw new FileNotFoundException("no such thing");
        case "pause" -> Thread.sleep(300);
        case "hang" -> Thread.sleep(Long.MAX_VALUE);
        default -> {}
      }
    } catch (InterruptedException interrupted) {
      throw new InterruptedIOException();
    }
    UserGroupInformation caller = Server.getRemoteUser();
    if (action.equals("identity")) {
      UserGroupInformation real = caller.getRealUser();
      return caller.getShortUserName() + (real == null ? "" : " by " + real.getShortUserName());
    }
    return caller.getUserName() + " " + caller.getAuthenticationMethod();
  }

  private static final class WritableService implements Protocols.WritableEcho {
    @Override
    public Text echo(Text text) {
      return text;
    }

    @Override
    public Text act(Text action) throws IOException {
      return new Text(EchoServer.act(action.toString()));
    }

    @Override
    public Point[] shift(Point[] points, int[] offsets) {
      for (int i = 0; i < points.length; i++) {
        if (points[i] != null) {
          points[i].position += offsets[i];
        }
      }
      return points;
    }

    @Override
    public long getProtocolVersion(String protocol, long clientVersion) {
      return Protocols.VERSION;
    }

    @Override
    public ProtocolSignature getProtocolSignature(String protocol, long version, int hash) {
      return ProtocolSignature.getProtocolSignature(
          hash, Protocols.VERSION, Protocols.WritableEcho.class);
    }
  }

  /** What protoc would generate, which would tie it to one release's protobuf. */
  private static final class ProtobufService implements BlockingService {
    private final Descriptors.ServiceDescriptor descriptor;

    ProtobufService() throws Descriptors.DescriptorValidationException {
      Descriptors.Descriptor message = StringValue.getDescriptor();
      FileDescriptorProto.Builder file = FileDescriptorProto.newBuilder().setName("echo.proto");
      ServiceDescriptorProto.Builder service =
          file.addDependency(message.getFile().getName()).addServiceBuilder().setName("Echo");
      for (String name : new String[] {"echo", "act"}) {
        String type = "." + message.getFullName();
        service.addMethodBuilder().setName(name).setInputType(type).setOutputType(type);
      }
      FileDescriptor[] imports = {message.getFile()};
      descriptor = FileDescriptor.buildFrom(file.build(), imports).getServices().get(0);
    }

    @Override
    public Descriptors.ServiceDescriptor getDescriptorForType() {
      return descriptor;
    }

    @Override
    public Message callBlockingMethod(MethodDescriptor method, RpcController unused, Message request)
        throws ServiceException {
      try {
        return method.getName().equals("echo")
            ? request
            : StringValue.of(act(((StringValue) request).getValue()));
      } catch (IOException failure) {
        throw new ServiceException(failure);
      }
    }

    @Override
    public Message getRequestPrototype(MethodDescriptor method) {
      return StringValue.getDefaultInstance();
    }

    @Override
    public Message getResponsePrototype(MethodDescriptor method) {
      return StringValue.getDefaultInstance();
    }
  }
}
