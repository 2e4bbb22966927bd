package croupier.interop;

import java.util.Iterator;
import java.util.List;
import java.util.Spliterators;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;
import org.apache.spark.HashPartitioner;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.storage.BlockManagerId;
import scala.Option;
import scala.Tuple2;
import scala.collection.immutable.List$;
import scala.concurrent.Await;
import scala.concurrent.duration.Duration;

/**
 * A shuffle of {@code rows} rows from each map. With {@code merger} (host:port) its blocks are
 * pushed there, which only YARN would arrange by itself. {@code mapGates} and {@code reduceGates}
 * are the directories of {@link Gates}: after half a map's rows, and after a reducer's first. With
 * {@code one.reader} a single task reads every partition. With {@code large.row} the first map ends
 * with one more row, of that many bytes.
 */
final class ShuffleWorkload implements Workload {
  private static final int REDUCES = 4;

  private final JavaPairRDD<Integer, byte[]> shuffled;
  private final int rowsPerMap;
  private final int largeRow;
  private final Gates reduceGates;
  private final int readers;

  ShuffleWorkload(JavaSparkContext spark, Arguments arguments) throws Exception {
    rowsPerMap = arguments.number("rows");
    reduceGates = new Gates(arguments.all().get("reduceGates"));
    readers = arguments.flag("one.reader") ? 1 : REDUCES;
    Gates mapGates = new Gates(arguments.all().get("mapGates"));
    int half = rowsPerMap / 2;
    int large = Integer.parseInt(arguments.all().getOrDefault("large.row", "0"));
    largeRow = large;
    shuffled =
        Rows.distributed(spark, rowsPerMap)
            .mapPartitionsToPair(rows -> mapGates.after(half, withLarge(rows, large)))
            .partitionBy(new HashPartitioner(REDUCES));
    ShuffleDependency<?, ?, ?> dependency =
        (ShuffleDependency<?, ?, ?>) shuffled.rdd().dependencies().head();
    String merger = arguments.all().get("merger");
    if (merger != null) {
      String[] address = merger.split(":");
      BlockManagerId location =
          BlockManagerId.apply(
              "shuffle-push-merger", address[0], Integer.parseInt(address[1]), Option.empty());
      dependency.setMergerLocs(List$.MODULE$.<BlockManagerId>empty().$colon$colon(location));
    }
    Await.result(spark.sc().submitMapStage(dependency), Duration.Inf());
  }

  @Override
  public void consume() {
    Gates gates = reduceGates;
    JavaRDD<Long> reduced =
        shuffled.mapPartitions(rows -> List.of(Rows.digest(gates.after(1, rows))).iterator());
    List<Long> digests = (readers == REDUCES ? reduced : reduced.coalesce(readers)).collect();
    Workload.require(IntStream.range(0, REDUCES).mapToObj(this::expected).toList(), digests);
  }

  @Override
  public void discard() {
    shuffled.rdd().cleanShuffleDependencies(true);
  }

  private long expected(int reduce) {
    Stream<Tuple2<Integer, byte[]>> rows = Stream.concat(Rows.all(rowsPerMap), large(largeRow));
    return Rows.digest(rows.filter(row -> row._1() % REDUCES == reduce).iterator());
  }

  private static Iterator<Tuple2<Integer, byte[]>> withLarge(
      Iterator<Tuple2<Integer, byte[]>> rows, int bytes) {
    if (bytes == 0 || TaskContext.getPartitionId() != 0) {
      return rows;
    }
    Stream<Tuple2<Integer, byte[]>> usual =
        StreamSupport.stream(Spliterators.spliteratorUnknownSize(rows, 0), false);
    return Stream.concat(usual, large(bytes)).iterator();
  }

  private static Stream<Tuple2<Integer, byte[]>> large(int bytes) {
    return bytes == 0 ? Stream.empty() : Stream.of(Rows.large(bytes));
  }
}
