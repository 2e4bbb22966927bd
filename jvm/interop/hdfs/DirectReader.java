package croupier.interop;

import java.io.IOException;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.log4j.Level;
import org.apache.log4j.Logger;

/** Reads what a stock Celeborn worker has put in the HDFS at {@code url}, with its client's calls. */
public final class DirectReader {
  private final FileSystem hdfs;

  private DirectReader(FileSystem hdfs) {
    this.hdfs = hdfs;
  }

  public static void main(String[] args) throws IOException {
    Logger.getRootLogger().setLevel(Level.WARN);
    URI url = URI.create(new Arguments(args).text("url"));
    DirectReader reader = new DirectReader(FileSystem.get(url, new Configuration()));
    Command.serve(name -> reader::readAll);
  }

  /** Reads the partitions that the file {@code list} names, {@code readers} at a time. */
  private Map<String, ?> readAll(Arguments arguments) throws Exception {
    ExecutorService readers = Executors.newFixedThreadPool(arguments.number("readers"));
    try {
      List<Future<Long>> sizes = new ArrayList<>();
      for (String partition : Files.readAllLines(Paths.get(arguments.text("list")))) {
        sizes.add(readers.submit(() -> read(partition)));
      }
      long bytes = 0;
      for (Future<Long> size : sizes) {
        bytes += size.get();
      }
      return Map.of("bytes", bytes);
    } finally {
      readers.shutdownNow();
    }
  }

  /** The index is a count, and then the offsets between which the chunks lie. */
  private long read(String partition) throws IOException {
    Path indexPath = new Path(partition + ".index");
    try (FSDataInputStream data = hdfs.open(new Path(partition));
        FSDataInputStream index = hdfs.open(indexPath)) {
      ByteBuffer offsets = ByteBuffer.allocate((int) hdfs.getFileStatus(indexPath).getLen());
      index.readFully(0, offsets.array());
      int chunks = offsets.getInt() - 1;
      long position = offsets.getLong();
      for (int chunk = 0; chunk < chunks; chunk++) {
        long end = offsets.getLong();
        data.readFully(position, new byte[(int) (end - position)]);
        position = end;
      }
      return position;
    }
  }
}
