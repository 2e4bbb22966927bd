package croupier.interop;

import java.util.LongSummaryStatistics;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.flink.api.common.JobExecutionResult;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.jobmaster.JobResult;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** A session cluster that runs one job at a time. Its arguments are its settings. */
public final class FlinkCluster {
  private final Configuration settings;
  private final MiniCluster cluster;
  private Pipeline pipeline;
  private CompletableFuture<JobResult> outcome;

  private FlinkCluster(Configuration settings) {
    this.settings = settings;
    cluster =
        new MiniCluster(
            new MiniClusterConfiguration.Builder()
                .setConfiguration(settings)
                .withRandomPorts()
                .setCommonBindAddress("127.0.0.1")
                .setNumSlotsPerTaskManager(Pipeline.PARALLELISM)
                .build());
  }

  public static void main(String[] args) throws Exception {
    FlinkCluster flink = new FlinkCluster(Configuration.fromMap(new Arguments(args).all()));
    // Flink's threads would keep the JVM alive after a failed start.
    Thread.currentThread()
        .setUncaughtExceptionHandler(
            (thread, failure) -> {
              failure.printStackTrace();
              System.exit(1);
            });
    flink.cluster.start();
    Command.serve(
        name ->
            switch (name) {
              case "write" -> flink::write;
              case "read" -> none -> flink.read();
              default -> throw new IllegalArgumentException("no command " + name);
            });
    flink.cluster.close();
    System.exit(0);
  }

  /** Starts a job, and returns when its producers have ended and nothing has been read. */
  private Map<String, ?> write(Arguments arguments) throws Exception {
    Tasks.current = new Tasks();
    pipeline = new Pipeline(arguments);
    StreamExecutionEnvironment flink = new StreamExecutionEnvironment(settings);
    pipeline.addTo(flink);
    JobGraph job = flink.getStreamGraph().getJobGraph();
    cluster.submitJob(job).get();
    outcome = cluster.requestJobResult(job.getJobID());
    CompletableFuture.anyOf(Tasks.current.consumerArrived, outcome.thenApply(FlinkCluster::open))
        .get();
    return Map.of("producersStarted", Tasks.current.producersStarted);
  }

  /** Lets the job run to its end. */
  private Map<String, ?> read() throws Exception {
    Tasks tasks = Tasks.current;
    tasks.gate.complete(null);
    JobExecutionResult result = open(outcome.get());
    LongSummaryStatistics expected = pipeline.expected().summaryStatistics();
    return Map.of(
        "results", result.<Long>getAccumulatorResult("results"),
        "digest", result.<Long>getAccumulatorResult("digest"),
        "expectedResults", expected.getCount(),
        "expectedDigest", expected.getSum(),
        "producersStarted", tasks.producersStarted,
        "consumersStarted", tasks.consumersStarted,
        "consumers", tasks.consumers);
  }

  private static JobExecutionResult open(JobResult result) {
    try {
      return result.toJobExecutionResult(FlinkCluster.class.getClassLoader());
    } catch (Exception failure) {
      throw new IllegalStateException("the job failed", failure);
    }
  }
}
