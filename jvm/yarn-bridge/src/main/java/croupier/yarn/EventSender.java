package croupier.yarn;

import java.io.IOException;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ipc.RemoteException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The one thread that talks to the daemon: it delivers the backlog and fetches the metrics. */
final class EventSender {
  private static final Logger LOG = LoggerFactory.getLogger(EventSender.class);

  private static final long POLL_MILLIS = 2000;
  private static final long RETRY_MILLIS = 500;
  private static final long STOP_MILLIS = 3000;
  private static final int MAX_FAILURES_LOGGED = 16;

  private final List<Path> stateDirectories;
  private final Configuration conf;
  private final Backlog backlog;
  private final DaemonMetrics metrics;
  private final Thread thread = new Thread(this::run, "Croupier bridge");
  private volatile boolean abandoned;

  /** Each is logged once in an outage. */
  private final Set<String> failures = new HashSet<>();
  private long daemonStartedAt;

  EventSender(
      List<Path> stateDirectories, Configuration conf, Backlog backlog, DaemonMetrics metrics) {
    this.stateDirectories = stateDirectories;
    this.conf = conf;
    this.backlog = backlog;
    this.metrics = metrics;
  }

  void start() {
    thread.setDaemon(true);
    thread.start();
  }

  /** Gives the last events a moment to arrive. */
  void stop() throws InterruptedException {
    backlog.close();
    thread.join(STOP_MILLIS);
    abandoned = true;
    thread.interrupt();
    if (backlog.size() > 0) {
      LOG.warn("Stopping with {} events not delivered to the Croupier daemon", backlog.size());
    }
  }

  private void run() {
    try {
      // A copy of the state on a failed disk may be unreadable, or name an old address.
      for (int copy = 0; isNeeded(); copy = (copy + 1) % stateDirectories.size()) {
        Path directory = stateDirectories.get(copy);
        try (ControlClient daemon = new ControlClient(directory, conf)) {
          serve(daemon);
        } catch (IOException | RuntimeException | LinkageError failure) {
          // Uncaught, an error would end the NodeManager.
          noteFailure(directory, failure);
          Thread.sleep(RETRY_MILLIS);
        }
      }
    } catch (InterruptedException stopped) {
      Thread.currentThread().interrupt();
    }
  }

  private boolean isNeeded() {
    return !abandoned && !backlog.isFinished();
  }

  private void serve(ControlClient daemon) throws IOException, InterruptedException {
    long nextPoll = System.nanoTime();
    while (isNeeded()) {
      if (System.nanoTime() - nextPoll >= 0) {
        poll(daemon);
        nextPoll = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(POLL_MILLIS);
      }
      Backlog.Event event =
          backlog.next(TimeUnit.NANOSECONDS.toMillis(nextPoll - System.nanoTime()) + 1);
      if (event != null) {
        deliver(daemon, event);
      }
      if (!failures.isEmpty()) {
        failures.clear();
        LOG.info("The Croupier daemon at {} answers", daemon.address);
      }
    }
  }

  private void poll(ControlClient daemon) throws IOException {
    Fields report = daemon.getMetrics();
    long startedAt = report.number(2);
    if (startedAt != daemonStartedAt) {
      LOG.info("Found a Croupier daemon at {}", daemon.address);
      daemonStartedAt = startedAt;
      backlog.announceAgain();
    }
    metrics.update(report.messages(1));
  }

  private void deliver(ControlClient daemon, Backlog.Event event) throws IOException {
    try {
      if (event.isStart()) {
        daemon.applicationStarted(event.appId, event.data);
      } else {
        daemon.applicationStopped(event.appId);
      }
    } catch (IOException failure) {
      if (!isRefusal(failure)) {
        backlog.postpone(event);
        throw failure;
      }
      LOG.error("The Croupier daemon refused {}: {}", event.appId, failure.getMessage());
    }
    backlog.settled(event);
  }

  private static boolean isRefusal(IOException failure) {
    return failure instanceof RemoteException
        && IllegalArgumentException.class.getName().equals(((RemoteException) failure).getClassName());
  }

  private void noteFailure(Path directory, Throwable failure) {
    metrics.clear();
    if (!abandoned && failures.size() < MAX_FAILURES_LOGGED
        && failures.add(directory + " " + failure.getClass())) {
      LOG.warn("Cannot reach the Croupier daemon of {}; events are kept until it answers: {}",
          directory, failure.toString());
    }
  }
}
