import java.io.File;
import java.util.Base64;
import org.rocksdb.Options;
import org.rocksdb.RocksDB;
import org.rocksdb.RocksDBException;
import org.rocksdb.RocksIterator;
import org.rocksdb.WALRecoveryMode;

/** Prints the RocksDB stores that its arguments name. See exporter.rs. */
public final class RocksDbExporter {
  private RocksDbExporter() {}

  public static void main(String[] stores) throws RocksDBException {
    RocksDB.loadLibrary();
    Options strict = new Options();
    // The default mode stops at a damaged record without a word.
    strict.setWalRecoveryMode(WALRecoveryMode.TolerateCorruptedTailRecords);
    Base64.Encoder base64 = Base64.getEncoder();
    for (String store : stores) {
      System.out.println("store " + new File(store).getName());
      RocksDB database = RocksDB.openReadOnly(strict, store);
      RocksIterator entries = database.newIterator();
      for (entries.seekToFirst(); entries.isValid(); entries.next()) {
        String key = base64.encodeToString(entries.key());
        System.out.println("entry " + key + " " + base64.encodeToString(entries.value()));
      }
      entries.status();
      entries.close();
      database.close();
    }
    System.exit(System.out.checkError() ? 1 : 0);
  }
}
