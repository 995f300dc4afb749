package shunt.hadoop;

import java.io.IOException;
import java.time.Instant;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.StreamCapabilities;
import shunt.hadoop.StoreErrors.Action;
import shunt.hadoop.StoreErrors.Query;

/**
 * Bytes on their way into the store.
 *
 * @param publish makes what was sent the file, if closing the stream has not, and describes it
 * @param discard removes what an upload that is given up has left
 */
record Upload(FSDataOutputStream out, Query<Version> publish, Action discard) {
  /**
   * A whole file to be stored.
   *
   * @param current what it replaces; null for nothing
   * @param grows whether it starts with all the bytes of {@code current}
   * @param exact whether it must replace nothing but {@code current}
   */
  record Target(
      Path path,
      Version current,
      int permissions,
      Instant modified,
      boolean grows,
      boolean exact) {}

  /** Makes what was sent durable and leaves the stream open, if the store can do that. */
  boolean sync() throws IOException {
    boolean can = out.hasCapability(StreamCapabilities.HSYNC);
    if (can) {
      out.hsync();
    }
    return can;
  }

  Version finish() throws IOException {
    out.close();
    return publish.run();
  }

  void abort() {
    StoreErrors.quietly(
        out.hasCapability(StreamCapabilities.ABORTABLE_STREAM) ? out::abort : out::close);
    StoreErrors.quietly(discard);
  }
}
