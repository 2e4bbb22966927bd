package croupier.interop;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.apache.celeborn.common.network.buffer.NioManagedBuffer;
import org.apache.celeborn.common.network.client.RpcResponseCallback;
import org.apache.celeborn.common.network.client.TransportClient;
import org.apache.celeborn.common.network.protocol.PushData;
import org.apache.celeborn.common.network.protocol.TransportMessage;
import org.apache.celeborn.common.protocol.MessageType;
import org.apache.celeborn.common.protocol.PartitionLocation;
import org.apache.celeborn.common.protocol.PbChangeLocationResponse;
import org.apache.celeborn.common.protocol.PbPushDataHandShake;
import org.apache.celeborn.common.protocol.PbRegionFinish;
import org.apache.celeborn.common.protocol.PbRegionStart;
import org.apache.celeborn.common.protocol.ReviveRequest;
import org.apache.celeborn.common.protocol.message.ControlMessages.Revive$;
import org.apache.celeborn.common.protocol.message.StatusCode;
import org.apache.celeborn.common.util.PbSerDeUtils;
import scala.reflect.ClassTag$;

/** One attempt of a producer. It sends what Flink's output gate does, and remembers its batches. */
final class MapTask {
  static final int SUBPARTITIONS = 5;
  private static final int REGIONS = 6;
  private static final int BUFFER_BYTES = 32 << 10;
  private static final int HEADER_BYTES = 16;
  private static final int MAX_REVIVES = 5;
  private static final long TIMEOUT_MILLIS = 120_000;

  /** A batch, once for each subpartition that is to get it. */
  private record Delivery(int subpartition, ByteBuffer batch) {}

  final int partition;
  int revives;
  long bytes;
  private final MapPartitions job;
  private final int map;
  private final int attempt;
  private final Random random;
  private final List<Delivery> deliveries = new ArrayList<>();
  private final List<CompletableFuture<Void>> pushes = new ArrayList<>();
  private PartitionLocation location;
  private TransportClient worker;

  MapTask(MapPartitions job, int map, int attempt, int partition) {
    this.job = job;
    this.map = map;
    this.attempt = attempt;
    this.partition = partition;
    random = new Random(partition);
  }

  /** Registers, writes its regions, of which every third is a broadcast, and commits. */
  void run(int maps) throws Exception {
    moveTo(
        job.client.registerMapPartitionTask(MapPartitions.SHUFFLE, maps, map, attempt, partition));
    for (int region = 0; region < REGIONS; region++) {
      writeRegion(region, region % 3 == 2);
    }
    for (CompletableFuture<Void> push : pushes) {
      push.get();
    }
    job.client.mapPartitionMapperEnd(MapPartitions.SHUFFLE, map, attempt, maps, partition);
  }

  /** What a reader of an inclusive range must get, in order. */
  List<ByteBuffer> expected(int first, int last) {
    return deliveries.stream()
        .filter(one -> first <= one.subpartition && one.subpartition <= last)
        .map(Delivery::batch)
        .toList();
  }

  private void writeRegion(int index, boolean isBroadcast) throws Exception {
    for (int tries = 0; !startRegion(index, isBroadcast); tries++) {
      if (tries == MAX_REVIVES) {
        throw new IOException("no location takes region " + index);
      }
      moveTo(revive());
    }
    List<ByteBuffer> batches = List.of();
    for (int subpartition = 0; subpartition < SUBPARTITIONS; subpartition++) {
      if (!isBroadcast) {
        batches = push(subpartition, random.nextInt(8));
      } else if (subpartition == 0) {
        batches = push(0, 2);
      }
      for (ByteBuffer batch : batches) {
        deliveries.add(new Delivery(subpartition, batch));
      }
    }
    // Like Flink's, it does not wait for the replies to the pushes.
    var finish = PbRegionFinish.newBuilder().setShuffleKey(MapPartitions.KEY).setAttemptId(attempt);
    finish.setPartitionUniqueId(location.getUniqueId());
    call(MessageType.REGION_FINISH, finish.build().toByteArray());
  }

  private boolean startRegion(int index, boolean isBroadcast) throws IOException {
    var start = PbRegionStart.newBuilder().setShuffleKey(MapPartitions.KEY).setAttemptId(attempt);
    start.setPartitionUniqueId(location.getUniqueId());
    start.setCurrentRegionIndex(index).setIsBroadcast(isBroadcast);
    ByteBuffer reply = call(MessageType.REGION_START, start.build().toByteArray());
    return !reply.hasRemaining() || reply.get() != StatusCode.HARD_SPLIT.getValue();
  }

  private List<ByteBuffer> push(int subpartition, int count) {
    List<ByteBuffer> batches = new ArrayList<>();
    for (int i = 0; i < count; i++) {
      byte[] batch = new byte[HEADER_BYTES + 1 + random.nextInt(BUFFER_BYTES - HEADER_BYTES)];
      random.nextBytes(batch);
      ByteBuffer header = ByteBuffer.wrap(batch).putInt(subpartition).putInt(attempt);
      header.putInt(pushes.size()).putInt(batch.length - HEADER_BYTES);
      var body = new NioManagedBuffer(ByteBuffer.wrap(batch));
      var request =
          new PushData(location.getMode().mode(), MapPartitions.KEY, location.getUniqueId(), body);
      worker.pushData(request, TIMEOUT_MILLIS, nextPush());
      batches.add(ByteBuffer.wrap(batch));
      bytes += batch.length;
    }
    return batches;
  }

  private RpcResponseCallback nextPush() {
    CompletableFuture<Void> stored = new CompletableFuture<>();
    pushes.add(stored);
    return new RpcResponseCallback() {
      @Override
      public void onSuccess(ByteBuffer reply) {
        stored.complete(null);
      }

      @Override
      public void onFailure(Throwable failure) {
        stored.completeExceptionally(failure);
      }
    };
  }

  private void moveTo(PartitionLocation next) throws Exception {
    location = next;
    worker = job.client.getDataClientFactory().createClient(next.getHost(), next.getPushPort());
    var handshake = PbPushDataHandShake.newBuilder().setShuffleKey(MapPartitions.KEY);
    handshake.setPartitionUniqueId(next.getUniqueId()).setAttemptId(attempt);
    handshake.setNumPartitions(SUBPARTITIONS).setBufferSize(BUFFER_BYTES);
    if (call(MessageType.PUSH_DATA_HAND_SHAKE, handshake.build().toByteArray()).hasRemaining()) {
      throw new IOException("a new location was refused: " + next);
    }
  }

  private PartitionLocation revive() {
    revives++;
    int shuffle = MapPartitions.SHUFFLE;
    var request =
        new ReviveRequest(
            shuffle, map, attempt, partition, location.getEpoch(), location, StatusCode.HARD_SPLIT);
    PbChangeLocationResponse reply =
        job.manager
            .self()
            .askSync(
                Revive$.MODULE$.apply(shuffle, Set.of(map), List.of(request)),
                ClassTag$.MODULE$.apply(PbChangeLocationResponse.class));
    return PbSerDeUtils.fromPbPartitionLocation(reply.getPartitionInfo(0).getPartition());
  }

  private ByteBuffer call(MessageType type, byte[] message) throws IOException {
    return worker.sendRpcSync(new TransportMessage(type, message).toByteBuffer(), TIMEOUT_MILLIS);
  }
}
