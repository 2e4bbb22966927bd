package croupier.interop;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import org.apache.celeborn.client.LifecycleManager;
import org.apache.celeborn.client.ShuffleClientImpl;
import org.apache.celeborn.common.CelebornConf;
import org.apache.celeborn.common.protocol.PartitionLocation;

/** Leads Celeborn's LifecycleManager through a shuffle as Flink does. Arguments are settings. */
public final class MapPartitions {
  private static final String APPLICATION = "map-partitions";
  static final int SHUFFLE = 0;
  static final String KEY = APPLICATION + "-" + SHUFFLE;

  final LifecycleManager manager;
  final ShuffleClientImpl client;
  private final List<MapTask> tasks = new ArrayList<>();

  private MapPartitions(CelebornConf conf) {
    manager = new LifecycleManager(APPLICATION, conf);
    client = new ShuffleClientImpl(APPLICATION, conf, manager.getUserIdentifier());
    client.setupLifecycleManagerRef(manager.getHost(), manager.getPort());
  }

  public static void main(String[] args) throws IOException {
    CelebornConf conf = new CelebornConf();
    new Arguments(args).all().forEach(conf::set);
    MapPartitions job = new MapPartitions(conf);
    Command.serve(
        name ->
            switch (name) {
              case "write" -> job::write;
              case "read" -> job::read;
              case "release" -> job::release;
              default -> throw new IllegalArgumentException("no command " + name);
            });
    System.exit(0);
  }

  /** Runs an attempt of a map task. Each attempt gets the next partition. */
  private Map<String, ?> write(Arguments arguments) throws Exception {
    MapTask task =
        new MapTask(this, arguments.number("map"), arguments.number("attempt"), tasks.size());
    tasks.add(task);
    task.run(arguments.number("maps"));
    // The client would keep the manager's last list of files, which lacks this task's.
    client.getReduceFileGroupsMap().clear();
    return Map.of("partition", task.partition, "revives", task.revives, "bytes", task.bytes);
  }

  /** Reads a range of subpartitions from each file that the manager names for a partition. */
  private Map<String, ?> read(Arguments arguments) throws IOException {
    int partition = arguments.number("partition");
    int first = arguments.number("first");
    int last = arguments.number("last");
    List<PartitionLocation> files =
        new ArrayList<>(client.updateFileGroup(SHUFFLE, partition).partitionGroups.get(partition));
    files.sort(Comparator.comparingInt(PartitionLocation::getEpoch));
    List<ByteBuffer> batches = new ArrayList<>();
    for (PartitionLocation file : files) {
      batches.addAll(CreditStream.read(file, first, last));
    }
    boolean isExact = batches.equals(tasks.get(partition).expected(first, last));
    return Map.of("files", files.size(), "batches", batches.size(), "exact", isExact ? 1 : 0);
  }

  private Map<String, ?> release(Arguments arguments) {
    manager.releasePartition(SHUFFLE, arguments.number("partition"));
    return Map.of();
  }
}
