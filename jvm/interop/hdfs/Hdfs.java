package croupier.interop;

import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.OutputStream;
import java.net.InetAddress;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;
import org.apache.hadoop.hdfs.server.namenode.AuditLogger;
import org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.log4j.BasicConfigurator;
import org.apache.log4j.Level;
import org.apache.log4j.Logger;

/**
 * HDFS on loopback, with two NameNodes and a DataNode, until its input ends. In {@code directory}
 * it keeps its data, and writes the {@code hdfs-site.xml} with which clients find it. A {@code
 * core-site.xml} there can turn Kerberos on.
 */
public final class Hdfs {
  private static final String NAME_SERVICE = "minidfs-ns";
  private static final AtomicLong OPERATIONS = new AtomicLong();

  private final MiniDFSCluster cluster;
  private int active;

  private Hdfs(MiniDFSCluster cluster) {
    this.cluster = cluster;
  }

  public static void main(String[] args) throws IOException {
    BasicConfigurator.configure();
    Logger.getRootLogger().setLevel(Level.WARN);
    // It complains of every read that takes under a millisecond.
    Logger.getLogger("org.apache.hadoop.hdfs.DFSUtil").setLevel(Level.ERROR);
    File directory = new File(new Arguments(args).text("directory"));
    Configuration conf = new Configuration();
    File site = new File(directory, "core-site.xml");
    if (site.exists()) {
      conf.addResource(new Path(site.getPath()));
      UserGroupInformation.setConfiguration(conf);
    }
    conf.set("dfs.namenode.audit.loggers", Counter.class.getName());
    // Which also counts the operations, at more cost.
    conf.setBoolean("dfs.namenode.top.enabled", false);
    MiniDFSCluster.Builder builder =
        new MiniDFSCluster.Builder(conf, new File(directory, "data"))
            .nnTopology(MiniDFSNNTopology.simpleHATopology());
    try (MiniDFSCluster cluster = builder.build()) {
      cluster.transitionToActive(0);
      if (UserGroupInformation.isSecurityEnabled()) {
        cluster.getFileSystem(0).mkdirs(new Path("/spark"));
        cluster.getFileSystem(0).setOwner(new Path("/spark"), "croupier", null);
      }
      Hdfs hdfs = new Hdfs(cluster);
      hdfs.writeSite(new File(directory, "hdfs-site.xml"));
      System.out.printf(
          "serving hdfs://%s from hdfs://127.0.0.1:%d%n", NAME_SERVICE, cluster.getNameNodePort(0));
      Command.serve(name -> arguments -> hdfs.run(name));
    }
  }

  private void writeSite(File file) throws IOException {
    Configuration site = new Configuration(false);
    site.set("dfs.nameservices", NAME_SERVICE);
    site.set("dfs.ha.namenodes." + NAME_SERVICE, "nn0,nn1");
    for (int number = 0; number < 2; number++) {
      site.set(
          "dfs.namenode.rpc-address.%s.nn%d".formatted(NAME_SERVICE, number),
          "127.0.0.1:" + cluster.getNameNodePort(number));
    }
    site.set(
        "dfs.client.failover.proxy.provider." + NAME_SERVICE,
        ConfiguredFailoverProxyProvider.class.getName());
    try (OutputStream output = Files.newOutputStream(file.toPath())) {
      site.writeXml(output);
    }
  }

  private Map<String, ?> run(String command) throws IOException {
    return switch (command) {
      case "fail-over" -> failOver();
      case "list" -> Map.of("paths", String.join(" ", list(new Path("/"), new ArrayList<>())));
      case "operations" -> Map.of("count", OPERATIONS.get());
      default -> throw new IllegalArgumentException("no command " + command);
    };
  }

  /** The active NameNode goes for good. */
  private Map<String, ?> failOver() throws IOException {
    cluster.shutdownNameNode(active);
    cluster.transitionToActive(++active);
    return Map.of();
  }

  /** Adds all that lies below {@code directory}: files as PATH:SIZE, and directories as PATH/:0. */
  private List<String> list(Path directory, List<String> found) throws IOException {
    FileSystem files = cluster.getFileSystem(active);
    FileStatus[] entries;
    try {
      entries = files.listStatus(directory);
    } catch (FileNotFoundException deletedMeanwhile) {
      return found;
    }
    for (FileStatus entry : entries) {
      String path = entry.getPath().toUri().getPath();
      found.add(path + (entry.isDirectory() ? "/:" : ":") + entry.getLen());
      if (entry.isDirectory()) {
        list(entry.getPath(), found);
      }
    }
    return found;
  }

  /** Counts what a NameNode would write to its audit log: each operation on a path. */
  public static final class Counter implements AuditLogger {
    @Override
    public void initialize(Configuration conf) {}

    @Override
    public void logAuditEvent(
        boolean succeeded,
        String user,
        InetAddress address,
        String operation,
        String source,
        String target,
        FileStatus status) {
      OPERATIONS.incrementAndGet();
    }
  }
}
