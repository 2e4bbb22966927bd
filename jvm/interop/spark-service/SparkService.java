package croupier.interop;

import com.codahale.metrics.Counting;
import com.codahale.metrics.Gauge;
import com.codahale.metrics.Metric;
import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.crypto.AuthServerBootstrap;
import org.apache.spark.network.server.TransportServer;
import org.apache.spark.network.server.TransportServerBootstrap;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.shuffle.MergedShuffleFileManager;
import org.apache.spark.network.shuffle.NoOpMergedShuffleFileManager;
import org.apache.spark.network.shuffle.RemoteBlockPushResolver;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/**
 * Spark's own shuffle service on one address, which its stock launcher cannot bind alone.
 *
 * <p>Takes Spark's settings, {@code bind}, {@code local.dirs} and {@code state.dir}. Answers each
 * line of input, the name of a metric, with its value.
 */
public final class SparkService {
  private SparkService() {}

  public static void main(String[] args) throws IOException {
    Arguments arguments = new Arguments(args);
    TransportConf conf = new TransportConf("shuffle", new MapConfigProvider(arguments.all()));
    File state = new File(arguments.text("state.dir"));
    MergedShuffleFileManager merger =
        conf.mergedShuffleFileManagerImpl().equals(RemoteBlockPushResolver.class.getName())
            ? new RemoteBlockPushResolver(conf, new File(state, "sparkShuffleMergeRecovery.rdb"))
            : new NoOpMergedShuffleFileManager(conf, null);
    String[] roots = arguments.text("local.dirs").split(File.pathSeparator);
    ExternalBlockHandler handler =
        new ExternalBlockHandler(
            conf, new File(state, "registeredExecutors.rdb"), merger, roots, false);

    List<TransportServerBootstrap> bootstraps = new ArrayList<>();
    if (arguments.flag("spark.authenticate")) {
      SharedSecret secret = new SharedSecret(arguments.text("spark.authenticate.secret"));
      bootstraps.add(new AuthServerBootstrap(conf, secret));
    }

    String host = arguments.text("bind");
    try (TransportContext context = new TransportContext(conf, handler, true);
        TransportServer server = context.createServer(host, 0, bootstraps)) {
      System.out.println("listening on " + host + ":" + server.getPort());
      Map<String, Metric> metrics = new HashMap<>(handler.getAllMetrics().getMetrics());
      metrics.putAll(merger.getMetrics().getMetrics());
      answerQueries(metrics);
    }
    handler.close();
  }

  private static void answerQueries(Map<String, Metric> metrics) throws IOException {
    BufferedReader input =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String name = input.readLine(); name != null; name = input.readLine()) {
      Metric metric = metrics.get(name);
      Object value = "unknown";
      if (metric instanceof Counting counting) {
        value = counting.getCount();
      } else if (metric instanceof Gauge<?> gauge) {
        value = gauge.getValue();
      }
      System.out.println("metric " + name + " is " + value);
    }
  }
}
