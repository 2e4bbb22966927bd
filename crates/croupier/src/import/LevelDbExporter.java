import java.io.File;
import java.io.IOException;
import java.util.Base64;
import java.util.Map;
import org.fusesource.leveldbjni.JniDBFactory;
import org.iq80.leveldb.DB;
import org.iq80.leveldb.DBIterator;
import org.iq80.leveldb.Options;
import org.iq80.leveldb.ReadOptions;

/** Prints the LevelDB stores that its arguments name. See exporter.rs. */
public final class LevelDbExporter {
  private LevelDbExporter() {}

  public static void main(String[] stores) throws IOException {
    // Otherwise damaged records are dropped without a word.
    Options strict = new Options().createIfMissing(false).paranoidChecks(true);
    ReadOptions verified = new ReadOptions().verifyChecksums(true);
    Base64.Encoder base64 = Base64.getEncoder();
    for (String store : stores) {
      System.out.println("store " + new File(store).getName());
      DB database = JniDBFactory.factory.open(new File(store), strict);
      DBIterator entries = database.iterator(verified);
      for (entries.seekToFirst(); entries.hasNext(); entries.next()) {
        Map.Entry<?, ?> entry = entries.peekNext();
        String key = base64.encodeToString((byte[]) entry.getKey());
        System.out.println("entry " + key + " " + base64.encodeToString((byte[]) entry.getValue()));
      }
      entries.close();
      database.close();
    }
    System.exit(System.out.checkError() ? 1 : 0);
  }
}
