package croupier.interop;

import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaSparkContext;
import scala.Tuple2;

/** Rows that do not compress and that the driver can make again, to check a result against. */
final class Rows {
  static final int MAPS = 6;
  private static final int ROW_BYTES = 1000;

  private Rows() {}

  static JavaPairRDD<Integer, byte[]> distributed(JavaSparkContext spark, int rowsPerMap) {
    List<Integer> maps = IntStream.range(0, MAPS).boxed().toList();
    return spark.parallelize(maps, MAPS).flatMapToPair(map -> of(map, rowsPerMap).iterator());
  }

  static Stream<Tuple2<Integer, byte[]>> all(int rowsPerMap) {
    return IntStream.range(0, MAPS).boxed().flatMap(map -> of(map, rowsPerMap));
  }

  /** One row of this size, with a key that no other row has. */
  static Tuple2<Integer, byte[]> large(int bytes) {
    return row(Integer.MAX_VALUE, bytes);
  }

  /** Changes if a row is lost, repeated or altered, but not with the order of the rows. */
  static long digest(Iterator<Tuple2<Integer, byte[]>> rows) {
    long sum = 0;
    while (rows.hasNext()) {
      Tuple2<Integer, byte[]> row = rows.next();
      sum += (row._1() + 1L) * Arrays.hashCode(row._2());
    }
    return sum;
  }

  private static Stream<Tuple2<Integer, byte[]>> of(int map, int rowsPerMap) {
    return IntStream.range(map * rowsPerMap, (map + 1) * rowsPerMap)
        .mapToObj(key -> row(key, ROW_BYTES));
  }

  private static Tuple2<Integer, byte[]> row(int key, int bytes) {
    byte[] value = new byte[bytes];
    new Random(key).nextBytes(value);
    return new Tuple2<>(key, value);
  }
}
