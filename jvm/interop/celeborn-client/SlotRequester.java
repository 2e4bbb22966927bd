package croupier.interop;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.celeborn.client.LifecycleManager;
import org.apache.celeborn.common.CelebornConf;

/** The part of a driver that talks to Celeborn's masters. Its arguments are its settings. */
public final class SlotRequester {
  private final LifecycleManager manager;
  private int lastShuffle;

  private SlotRequester(CelebornConf conf) {
    manager = new LifecycleManager("slot-requester", conf);
  }

  public static void main(String[] args) throws IOException {
    CelebornConf conf = new CelebornConf();
    new Arguments(args).all().forEach(conf::set);
    SlotRequester requester = new SlotRequester(conf);
    Command.serve(name -> arguments -> requester.request());
  }

  /** Asks for the slots of a new shuffle, with all the retries that a driver makes. */
  private Map<String, ?> request() {
    long start = System.nanoTime();
    ArrayList<Integer> partitions = new ArrayList<>(List.of(0));
    Object status = manager.requestMasterRequestSlotsWithRetry(++lastShuffle, partitions).status();
    return Map.of("status", status, "micros", (System.nanoTime() - start) / 1000);
  }
}
