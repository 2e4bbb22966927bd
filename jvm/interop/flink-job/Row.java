package croupier.interop;

import java.util.Arrays;
import java.util.Random;

/** A record that follows from its id. Its padding is random, so compression cannot shrink it. */
public final class Row {
  public long id;
  public byte[] padding;

  static Row of(long id, int bytes) {
    Row row = new Row();
    row.id = id;
    row.padding = new byte[bytes];
    new Random(id).nextBytes(row.padding);
    return row;
  }

  /** Depends on every byte. */
  long hash() {
    return mix(id, Arrays.hashCode(padding));
  }

  static long mix(long first, long second) {
    long mixed = (first * 0x9E3779B97F4A7C15L + second) * 0xBF58476D1CE4E5B9L;
    return mixed ^ (mixed >>> 31);
  }
}
