package croupier.interop;

import java.io.DataInputStream;
import java.io.IOException;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import org.apache.celeborn.common.network.protocol.Message;
import org.apache.celeborn.common.network.protocol.TransportMessage;
import org.apache.celeborn.common.protocol.MessageType;
import org.apache.celeborn.common.protocol.PartitionLocation;
import org.apache.celeborn.common.protocol.PbBufferStreamEnd;
import org.apache.celeborn.common.protocol.PbOpenStream;
import org.apache.celeborn.common.protocol.PbReadAddCredit;
import org.apache.celeborn.common.protocol.PbStreamHandler;
import org.apache.celeborn.shaded.io.netty.buffer.Unpooled;

/** Reads one file as Flink does. Only the Flink client has a decoder for frames of data. */
final class CreditStream {
  /** Less than a stream needs, so that the worker must wait for more. */
  private static final int BUFFERS = 2;

  private record Frame(Message.Type type, ByteBuffer header, ByteBuffer body) {}

  private final Socket socket;
  private long requests;

  private CreditStream(Socket socket) {
    this.socket = socket;
  }

  /** The batches of an inclusive range of subpartitions. */
  static List<ByteBuffer> read(PartitionLocation file, int first, int last) throws IOException {
    try (Socket socket = new Socket(file.getHost(), file.getFetchPort())) {
      socket.setTcpNoDelay(true);
      CreditStream stream = new CreditStream(socket);
      var open = PbOpenStream.newBuilder().setShuffleKey(MapPartitions.KEY);
      open.setFileName(file.getFileName()).setStartIndex(first).setEndIndex(last);
      stream.send(MessageType.OPEN_STREAM, open.build().toByteArray());
      PbStreamHandler handle =
          TransportMessage.fromByteBuffer(stream.receive().body).getParsedPayload();
      return stream.drain(handle.getStreamId());
    }
  }

  private List<ByteBuffer> drain(long id) throws IOException {
    List<ByteBuffer> batches = new ArrayList<>();
    int backlog = 0;
    int credit = 0;
    while (true) {
      Frame frame = receive();
      switch (frame.type) {
        case RPC_RESPONSE -> {}
        case BACKLOG_ANNOUNCEMENT -> {
          require(frame.header.getLong() == id, "a backlog of another stream");
          backlog += frame.header.getInt();
        }
        case READ_DATA -> {
          require(frame.header.getLong() == id, "data of another stream");
          require(credit-- > 0, "data without credit");
          batches.add(frame.body);
        }
        case RPC_REQUEST -> {
          PbBufferStreamEnd end = TransportMessage.fromByteBuffer(frame.body).getParsedPayload();
          require(end.getStreamId() == id, "the end of another stream");
          return batches;
        }
        default -> throw new IOException("unexpected " + frame.type);
      }
      if (credit == 0 && backlog > 0) {
        credit = Math.min(backlog, BUFFERS);
        backlog -= credit;
        var grant = PbReadAddCredit.newBuilder().setStreamId(id).setCredit(credit);
        send(MessageType.READ_ADD_CREDIT, grant.build().toByteArray());
      }
    }
  }

  private void send(MessageType type, byte[] message) throws IOException {
    ByteBuffer body = new TransportMessage(type, message).toByteBuffer();
    int headerLength = Long.BYTES + Integer.BYTES;
    ByteBuffer frame = ByteBuffer.allocate(9 + headerLength + body.remaining());
    frame.putInt(headerLength).put(Message.Type.RPC_REQUEST.id()).putInt(body.remaining());
    frame.putLong(++requests).putInt(body.remaining()).put(body);
    socket.getOutputStream().write(frame.array());
  }

  private Frame receive() throws IOException {
    DataInputStream input = new DataInputStream(socket.getInputStream());
    byte[] header = new byte[input.readInt()];
    Message.Type type = Message.Type.decode(Unpooled.wrappedBuffer(input.readNBytes(1)));
    byte[] body = new byte[input.readInt()];
    input.readFully(header);
    input.readFully(body);
    if (type == Message.Type.RPC_FAILURE || type == Message.Type.TRANSPORTABLE_ERROR) {
      // The text follows an id and its length.
      throw new IOException(new String(header, 12, header.length - 12, StandardCharsets.UTF_8));
    }
    return new Frame(type, ByteBuffer.wrap(header), ByteBuffer.wrap(body));
  }

  private static void require(boolean condition, String fault) throws IOException {
    if (!condition) {
      throw new IOException(fault);
    }
  }
}
