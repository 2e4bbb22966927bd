package croupier.interop;

import java.io.IOException;
import java.lang.reflect.Field;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeoutException;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.api.java.JavaSparkContext;

/**
 * A Spark application that xtask steps through, so that it can act between the stages. Every reply
 * holds the totals of the tasks that the command ran.
 */
public final class Job {
  private final TaskTotals totals = new TaskTotals();
  private final Map<String, Workload> workloads = new HashMap<>();
  private JavaSparkContext spark;

  private Job() {}

  public static void main(String[] args) throws IOException, ReflectiveOperationException {
    Job job = new Job();
    job.start(Map.of());
    try {
      Command.serve(name -> arguments -> job.run(name, arguments));
    } finally {
      job.spark.close();
    }
  }

  private void start(Map<String, String> settings) throws ReflectiveOperationException {
    SparkConf conf = new SparkConf();
    settings.forEach(conf::set);
    spark = new JavaSparkContext(conf);
    spark.sc().addSparkListener(totals);
    if (conf.contains("spark.app.id")) {
      // Only on Kubernetes does Spark take the id that it is given.
      Field id = SparkContext.class.getDeclaredField("_applicationId");
      id.setAccessible(true);
      id.set(spark.sc(), conf.get("spark.app.id"));
    }
  }

  /** Becomes a new application, with further settings, for less than a new JVM costs. */
  private void renew(Arguments settings) throws ReflectiveOperationException {
    spark.close();
    start(settings.all());
  }

  private Map<String, ?> run(String command, Arguments arguments) throws Exception {
    switch (command) {
      case "produce" -> workloads.put(arguments.text("name"), produce(arguments));
      case "consume" -> workloads.get(arguments.text("name")).consume();
      case "discard" -> workloads.remove(arguments.text("name")).discard();
      case "open-tables" -> Query.openTables(arguments);
      case "query" -> Query.run(arguments);
      case "renew" -> renew(arguments);
      case "kill-executor" -> killExecutor();
      case "await-executors" -> awaitExecutors(arguments.number("count"));
      default -> throw new IllegalArgumentException("no command " + command);
    }
    spark.sc().listenerBus().waitUntilEmpty(Workload.PATIENCE.toMillis());
    return totals.take();
  }

  private Workload produce(Arguments arguments) throws Exception {
    return switch (arguments.text("kind")) {
      case "shuffle" -> new ShuffleWorkload(spark, arguments);
      case "blocks" -> new BlocksWorkload(spark, arguments);
      case "sql" -> new SqlWorkload();
      case "skew" -> new SkewWorkload();
      case "cache" -> new CacheWorkload(spark);
      default -> throw new IllegalArgumentException("no such kind");
    };
  }

  /** Counts block managers, since those decide where blocks are pushed. The driver has one too. */
  private void awaitExecutors(int count) throws InterruptedException {
    while (spark.sc().getExecutorMemoryStatus().size() != count + 1) {
      Thread.sleep(50);
    }
  }

  /** With the only executor gone, its files can be read through the shuffle service alone. */
  private void killExecutor() throws InterruptedException, TimeoutException {
    long id = spark.parallelize(List.of(0), 1).map(none -> ProcessHandle.current().pid()).first();
    if (!ProcessHandle.of(id).orElseThrow().destroyForcibly()) {
      throw new IllegalStateException("cannot kill the executor " + id);
    }
    totals.awaitExecutorRemoval();
  }
}
