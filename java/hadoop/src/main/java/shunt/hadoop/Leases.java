package shunt.hadoop;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.hdfs.DFSClient;
import org.apache.hadoop.ipc.RemoteException;
import shunt.hadoop.StoreErrors.Query;

/**
 * Gives up the leases that failed appends have left on HDFS. The client does not, and its other
 * writes renew them, so the file would stay busy for everyone.
 */
final class Leases {
  private static final Duration BETWEEN_ATTEMPTS = Duration.ofSeconds(5);

  /** By default the name node ends a lease that nobody renews after this long. */
  private static final long ATTEMPTS = Duration.ofMinutes(20).dividedBy(BETWEEN_ATTEMPTS);

  /** By file id. Each is the lock that keeps its attempts apart from a new append. */
  private final Map<Long, Release> pending = new ConcurrentHashMap<>();

  /** Starts an append, whose lease an earlier failure's release must not take. */
  <T> T take(long file, Query<T> append) throws IOException {
    Release earlier = pending.get(file);
    if (earlier == null) {
      return append.run();
    }
    synchronized (earlier) {
      T started = append.run();
      pending.remove(file, earlier);
      return started;
    }
  }

  /** The name node then closes the file, with all that the data nodes have acknowledged. */
  void release(long file, Query<DFSClient> client) {
    Release release = new Release(file, client);
    if (pending.putIfAbsent(file, release) == null) {
      release.attempt(1);
    }
  }

  void close() {
    pending.clear();
  }

  private final class Release {
    private final long file;
    private final Query<DFSClient> client;

    Release(long file, Query<DFSClient> client) {
      this.file = file;
      this.client = client;
    }

    synchronized void attempt(int number) {
      if (pending.get(file) != this || isReleased() || number == ATTEMPTS) {
        pending.remove(file, this);
      } else {
        CompletableFuture.delayedExecutor(
                BETWEEN_ATTEMPTS.toSeconds(), TimeUnit.SECONDS, Leases::inBackground)
            .execute(() -> attempt(number + 1));
      }
    }

    private boolean isReleased() {
      // The file may have been renamed.
      String path = "/.reserved/.inodes/" + file;
      try {
        DFSClient hdfs = client.run();
        // Only the holder may call this, whereas a recovery would take anyone's lease.
        hdfs.getNamenode().fsync(path, file, hdfs.getClientName(), -1);
        return hdfs.getNamenode().recoverLease(path, hdfs.getClientName());
      } catch (IOException | RuntimeException e) {
        StoreErrors.LOG.log(Level.DEBUG, "no lease was released", e);
        return e instanceof RemoteException remote
            && (remote.getClassName().endsWith(".LeaseExpiredException")
                || remote.getClassName().equals(FileNotFoundException.class.getName()));
      }
    }
  }

  private static void inBackground(Runnable task) {
    Thread thread = new Thread(task, "shunt-lease");
    thread.setDaemon(true);
    thread.start();
  }
}
