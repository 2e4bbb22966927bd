package croupier.interop;

import java.util.Arrays;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.apache.spark.HashPartitioner;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaSparkContext;
import scala.Tuple2;
import scala.concurrent.Await;
import scala.concurrent.duration.Duration;

/**
 * A shuffle in which each of {@code maps} sends each of {@code reducers} one row that does not
 * compress, of half to one and a half times {@code block.bytes}.
 */
final class BlocksWorkload implements Workload {
  private final JavaPairRDD<Integer, byte[]> shuffled;
  private final int maps;
  private final int meanBytes;

  BlocksWorkload(JavaSparkContext spark, Arguments arguments) throws Exception {
    maps = arguments.number("maps");
    meanBytes = arguments.number("block.bytes");
    int reducers = arguments.number("reducers");
    int mean = meanBytes;
    shuffled =
        spark
            .parallelize(IntStream.range(0, maps).boxed().toList(), maps)
            .flatMapToPair(
                map ->
                    IntStream.range(map * reducers, (map + 1) * reducers)
                        .mapToObj(key -> new Tuple2<>(key, value(key, mean)))
                        .iterator())
            .partitionBy(new HashPartitioner(reducers));
    ShuffleDependency<?, ?, ?> dependency =
        (ShuffleDependency<?, ?, ?>) shuffled.rdd().dependencies().head();
    Await.result(spark.sc().submitMapStage(dependency), Duration.Inf());
  }

  @Override
  public void consume() {
    int mean = meanBytes;
    List<Integer> counts =
        shuffled.mapPartitions(rows -> List.of(countRight(rows, mean)).iterator()).collect();
    Workload.require(Collections.nCopies(shuffled.getNumPartitions(), maps), counts);
  }

  @Override
  public void discard() {
    shuffled.rdd().cleanShuffleDependencies(true);
  }

  private static int countRight(Iterator<Tuple2<Integer, byte[]>> rows, int meanBytes) {
    int count = 0;
    while (rows.hasNext()) {
      Tuple2<Integer, byte[]> row = rows.next();
      count += Arrays.equals(row._2(), value(row._1(), meanBytes)) ? 1 : 0;
    }
    return count;
  }

  private static byte[] value(int key, int meanBytes) {
    SplittableRandom random = new SplittableRandom(key);
    byte[] value = new byte[meanBytes / 2 + random.nextInt(meanBytes + 1)];
    random.nextBytes(value);
    return value;
  }
}
