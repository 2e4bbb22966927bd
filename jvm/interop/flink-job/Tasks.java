package croupier.interop;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.util.Collector;

/** What the tasks of one job did, and a gate before their reads. All of them run in this JVM. */
final class Tasks {
  static volatile Tasks current;

  final AtomicInteger producersStarted = new AtomicInteger();
  final AtomicInteger consumersStarted = new AtomicInteger();
  final CompletableFuture<Void> consumerArrived = new CompletableFuture<>();
  final CompletableFuture<Void> gate = new CompletableFuture<>();
  volatile int consumers;

  /** Turns a task's number into its share of the rows. */
  static final class Producer extends RichFlatMapFunction<Long, Row> {
    private static final long serialVersionUID = 1;
    private final int rows;
    private final int bytes;

    Producer(int rows, int bytes) {
      this.rows = rows;
      this.bytes = bytes;
    }

    @Override
    public void open(OpenContext context) {
      current.producersStarted.incrementAndGet();
    }

    @Override
    public void flatMap(Long task, Collector<Row> output) {
      for (long id = task; id < rows; id += Pipeline.PARALLELISM) {
        output.collect(Row.of(id, bytes));
      }
    }
  }

  /** Counts and sums the results. Flink keeps the accumulators of a task's last attempt only. */
  static final class Consumer extends RichFlatMapFunction<Long, Long> {
    private static final long serialVersionUID = 1;

    /** Flink opens a task's operators before its input, so nothing is read until this returns. */
    @Override
    public void open(OpenContext context) throws Exception {
      current.consumers = getRuntimeContext().getTaskInfo().getNumberOfParallelSubtasks();
      current.consumersStarted.incrementAndGet();
      current.consumerArrived.complete(null);
      current.gate.get();
    }

    @Override
    public void flatMap(Long result, Collector<Long> none) {
      getRuntimeContext().getLongCounter("results").add(1L);
      getRuntimeContext().getLongCounter("digest").add(result);
    }
  }
}
