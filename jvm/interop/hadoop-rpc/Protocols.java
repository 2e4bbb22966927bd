package croupier.interop;

import java.io.IOException;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.ipc.ProtocolInfo;
import org.apache.hadoop.ipc.VersionedProtocol;
import org.apache.hadoop.security.KerberosInfo;
import org.apache.hadoop.security.token.TokenInfo;
import org.apache.hadoop.thirdparty.protobuf.RpcController;
import org.apache.hadoop.thirdparty.protobuf.ServiceException;
import org.apache.hadoop.thirdparty.protobuf.StringValue;

/** The counterparts of xtask/src/echo.rs: a served protocol for each engine, and three that are not. */
public final class Protocols {
  static final String WRITABLE = "croupier.interop.WritableEcho";
  static final String PROTOBUF = "croupier.interop.ProtobufEcho";
  static final long VERSION = 7;
  static final String PRINCIPAL_KEY = "echo.principal";

  private Protocols() {}

  @ProtocolInfo(protocolName = WRITABLE, protocolVersion = VERSION)
  @KerberosInfo(serverPrincipal = PRINCIPAL_KEY)
  @TokenInfo(Tokens.Selector.class)
  public interface WritableEcho extends VersionedProtocol {
    Text echo(Text text) throws IOException;

    Text act(Text action) throws IOException;

    Point[] shift(Point[] points, int[] offsets) throws IOException;
  }

  @ProtocolInfo(protocolName = WRITABLE, protocolVersion = VERSION)
  public interface WritableExtended {
    Text missing(Text text) throws IOException;
  }

  @ProtocolInfo(protocolName = WRITABLE, protocolVersion = VERSION + 1)
  public interface WritableNewer {
    Text missing(Text text) throws IOException;
  }

  @ProtocolInfo(protocolName = "croupier.interop.Absent", protocolVersion = VERSION)
  public interface WritableAbsent {
    Text missing(Text text) throws IOException;
  }

  @ProtocolInfo(protocolName = PROTOBUF, protocolVersion = VERSION)
  @KerberosInfo(serverPrincipal = PRINCIPAL_KEY)
  @TokenInfo(Tokens.Selector.class)
  public interface ProtobufEcho {
    StringValue echo(RpcController unused, StringValue text) throws ServiceException;

    StringValue act(RpcController unused, StringValue action) throws ServiceException;
  }

  @ProtocolInfo(protocolName = PROTOBUF, protocolVersion = VERSION)
  public interface ProtobufExtended {
    StringValue missing(RpcController unused, StringValue text) throws ServiceException;
  }

  @ProtocolInfo(protocolName = PROTOBUF, protocolVersion = VERSION + 1)
  public interface ProtobufNewer {
    StringValue missing(RpcController unused, StringValue text) throws ServiceException;
  }

  @ProtocolInfo(protocolName = "croupier.interop.Absent", protocolVersion = VERSION)
  public interface ProtobufAbsent {
    StringValue missing(RpcController unused, StringValue text) throws ServiceException;
  }
}
