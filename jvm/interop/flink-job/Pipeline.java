package croupier.interop;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.apache.flink.api.common.functions.JoinFunction;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.co.BroadcastProcessFunction;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.GlobalWindows;
import org.apache.flink.streaming.api.windowing.windows.GlobalWindow;
import org.apache.flink.util.Collector;

/** A batch job of two stages, and the same calculation without Flink. */
final class Pipeline {
  static final int PARALLELISM = 3;
  private static final int KEYS = 101;

  private final String kind;
  private final int rows;
  private final int bytes;

  Pipeline(Arguments arguments) {
    kind = arguments.text("kind");
    rows = arguments.number("rows");
    bytes = arguments.number("bytes");
  }

  void addTo(StreamExecutionEnvironment flink) {
    SingleOutputStreamOperator<Long> results =
        switch (kind) {
          case "join" -> join(produce(flink, rows), produce(flink, rows / 2));
          case "broadcast" -> lookUp(produce(flink, rows), produce(flink, KEYS));
          case "skew", "rescale" -> aggregate(produce(flink, rows), kind.equals("skew"));
          default -> throw new IllegalArgumentException("no job " + kind);
        };
    var consumer = results.flatMap(new Tasks.Consumer());
    var sink = consumer.sinkTo(new DiscardingSink<>());
    // Where none is set, the adaptive batch scheduler chooses it from the size of the input.
    if (!kind.equals("rescale")) {
      results.setParallelism(PARALLELISM);
      consumer.setParallelism(PARALLELISM);
      sink.setParallelism(PARALLELISM);
    }
  }

  LongStream expected() {
    Stream<Row> all = LongStream.range(0, rows).mapToObj(id -> Row.of(id, bytes));
    return switch (kind) {
      case "join" -> all.mapToLong(row -> pair(row, Row.of(row.id / 2, bytes)));
      case "broadcast" -> all.mapToLong(row -> pair(row, Row.of(row.id % KEYS, bytes)));
      default ->
          all
              .collect(
                  Collectors.groupingBy(
                      row -> group(row, kind.equals("skew")), Collectors.summingLong(Row::hash)))
              .entrySet()
              .stream()
              .mapToLong(sum -> Row.mix(sum.getKey(), sum.getValue()));
    };
  }

  private DataStream<Row> produce(StreamExecutionEnvironment flink, int count) {
    return flink
        .fromSequence(0, PARALLELISM - 1)
        .setParallelism(PARALLELISM)
        .flatMap(new Tasks.Producer(count, bytes))
        .setParallelism(PARALLELISM);
  }

  private static long pair(Row left, Row right) {
    return Row.mix(left.hash(), right.hash());
  }

  /** With skew, nine rows in ten have one key. */
  private static long group(Row row, boolean isSkewed) {
    return isSkewed && row.id % 10 != 0 ? 0 : row.id % KEYS;
  }

  private static SingleOutputStreamOperator<Long> join(
      DataStream<Row> left, DataStream<Row> right) {
    JoinFunction<Row, Row, Long> pair = Pipeline::pair;
    return (SingleOutputStreamOperator<Long>)
        left.join(right)
            .where(row -> row.id / 2, Types.LONG)
            .equalTo(row -> row.id, Types.LONG)
            .window(GlobalWindows.createWithEndOfStreamTrigger())
            .apply(pair, Types.LONG);
  }

  private static SingleOutputStreamOperator<Long> aggregate(
      DataStream<Row> input, boolean isSkewed) {
    WindowFunction<Row, Long, Long, GlobalWindow> sum =
        (key, window, group, output) -> {
          long total = 0;
          for (Row row : group) {
            total += row.hash();
          }
          output.collect(Row.mix(key, total));
        };
    return input
        .keyBy(row -> group(row, isSkewed), Types.LONG)
        .window(GlobalWindows.createWithEndOfStreamTrigger())
        .apply(sum, Types.LONG);
  }

  private static SingleOutputStreamOperator<Long> lookUp(
      DataStream<Row> input, DataStream<Row> table) {
    return input.rebalance().connect(table.broadcast(LookUp.UNUSED)).process(new LookUp());
  }

  /** In a batch job the broadcast side comes first. A row that came twice gives results twice. */
  private static final class LookUp extends BroadcastProcessFunction<Row, Row, Long> {
    private static final long serialVersionUID = 1;
    static final MapStateDescriptor<Long, Long> UNUSED =
        new MapStateDescriptor<>("unused", Types.LONG, Types.LONG);
    private final List<Row> table = new ArrayList<>();

    @Override
    public void processBroadcastElement(Row row, Context context, Collector<Long> output) {
      table.add(row);
    }

    @Override
    public void processElement(Row row, ReadOnlyContext context, Collector<Long> output) {
      for (Row entry : table) {
        if (entry.id == row.id % KEYS) {
          output.collect(pair(row, entry));
        }
      }
    }
  }
}
