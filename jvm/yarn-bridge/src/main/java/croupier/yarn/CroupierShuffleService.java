package croupier.yarn;

import java.io.IOException;
import java.net.URL;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.metrics2.MetricsException;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.yarn.server.api.ApplicationInitializationContext;
import org.apache.hadoop.yarn.server.api.ApplicationTerminationContext;
import org.apache.hadoop.yarn.server.api.AuxiliaryService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Takes the place of Spark's YarnShuffleService in a NodeManager. It serves nothing: it tells the
 * Croupier daemon on this node which applications start and stop, and republishes its metrics.
 * The callbacks only note what happened, so the NodeManager never waits for the daemon.
 */
public final class CroupierShuffleService extends AuxiliaryService {
  private static final Logger LOG = LoggerFactory.getLogger(CroupierShuffleService.class);

  private static final String STATE_DIRS = "croupier.state.dir";
  private static final String METRICS_NAMESPACE = "spark.yarn.shuffle.service.metrics.namespace";
  private static final String OVERLAY = "spark-shuffle-site.xml";

  private Backlog backlog;
  private EventSender sender;
  private DaemonMetrics metrics;
  private boolean metricsRegistered;

  /** The name in yarn.nodemanager.aux-services overrules this one. */
  public CroupierShuffleService() {
    super("spark_shuffle");
  }

  @Override
  protected void serviceInit(Configuration nodeManagerConf) throws Exception {
    Configuration conf = new Configuration(nodeManagerConf);
    URL overlay = getClass().getClassLoader().getResource(OVERLAY);
    if (overlay != null) {
      conf.addResource(overlay);
    }
    backlog = new Backlog(stopJournal());
    metrics = new DaemonMetrics(conf.getTrimmed(METRICS_NAMESPACE, "sparkShuffleService"), backlog);
    sender = new EventSender(stateDirectories(conf), conf, backlog, metrics);
    super.serviceInit(nodeManagerConf);
  }

  @Override
  protected void serviceStart() throws Exception {
    // Spark's service registers earlier, so a canary beside it cannot take its name away.
    try {
      DefaultMetricsSystem.instance().register(metrics.namespace, "Croupier", metrics);
      metricsRegistered = true;
    } catch (MetricsException taken) {
      LOG.warn("Croupier's metrics are not published; set {} in this service's {}: {}",
          METRICS_NAMESPACE, OVERLAY, taken.getMessage());
    }
    sender.start();
    super.serviceStart();
  }

  @Override
  protected void serviceStop() throws Exception {
    if (metricsRegistered) {
      DefaultMetricsSystem.instance().unregisterSource(metrics.namespace);
    }
    if (sender != null) {
      sender.stop();
    }
    super.serviceStop();
  }

  @Override
  public void initializeApplication(ApplicationInitializationContext context) {
    String appId = context.getApplicationId().toString();
    ByteBuffer data = context.getApplicationDataForService();
    if (data.remaining() > ServiceData.MAX_BYTES) {
      LOG.error("{} is not announced to Croupier: its service data has {} bytes, and {} is the limit",
          appId, data.remaining(), ServiceData.MAX_BYTES);
      return;
    }
    backlog.started(appId, ServiceData.parse(data));
  }

  @Override
  public void stopApplication(ApplicationTerminationContext context) {
    backlog.stopped(context.getApplicationId().toString());
  }

  /** Null would fail every container that names this service. */
  @Override
  public ByteBuffer getMetaData() {
    return ByteBuffer.allocate(0);
  }

  private StopJournal stopJournal() throws IOException {
    return getRecoveryPath() == null
        ? StopJournal.none()
        : StopJournal.in(Paths.get(getRecoveryPath().toUri().getPath(), "croupier-stops"));
  }

  private static List<Path> stateDirectories(Configuration conf) {
    List<Path> directories = new ArrayList<>();
    for (String directory : conf.getTrimmedStrings(STATE_DIRS)) {
      if (!directory.isEmpty()) {
        directories.add(Paths.get(directory));
      }
    }
    if (directories.isEmpty() || !directories.stream().allMatch(Path::isAbsolute)) {
      throw new IllegalArgumentException("set " + STATE_DIRS + " in yarn-site.xml to the absolute"
          + " path of the Croupier daemon's state directory; found " + directories);
    }
    return directories;
  }
}
