package shunt.hadoop;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

/**
 * Limits the commits that a log's followers cause to a share of the time. Each holds the writer up,
 * and on most stores copies the whole file.
 *
 * <p>A follower rests only where that does not stop the writer: when it asks for attributes, or in
 * a read that leaves the page alone that the next append needs.
 */
final class Pace {
  private static final int REST_PER_COMMIT = 4;
  private static final long LONGEST_REST = TimeUnit.MINUTES.toNanos(1);
  private static final long BETWEEN_LOOKS = TimeUnit.MILLISECONDS.toNanos(20);
  private static final int SMALLEST_PAGE = 4 << 10;
  private static final int LARGEST_PAGE = 64 << 10;

  /** The threads that have caused a commit since the last rest ended. */
  private final Set<Integer> followers = ConcurrentHashMap.newKeySet();

  private volatile long restsUntil = System.nanoTime();
  private volatile long lastAppendAt;
  private volatile int appender;

  /** The caller holds the file's lock, as for the next. */
  void appending(long offset) {
    lastAppendAt = offset;
    appender = Writers.caller();
  }

  void committedForCaller(long startedAt) {
    long now = System.nanoTime();
    long owed = Math.max(0, restsUntil - startedAt);
    if (owed == 0) {
      followers.clear();
    }
    followers.add(Writers.caller());
    long rest = REST_PER_COMMIT * (now - startedAt);
    // Reading ahead may cause a second commit before the follower can be held.
    restsUntil = now + Math.min(LONGEST_REST, rest + Math.min(owed, rest));
  }

  void beforeAttributes(BooleanSupplier needsCommit) {
    if (followers.contains(Writers.caller())) {
      rest(needsCommit);
    }
  }

  void beforeRead(long offset, long end, BooleanSupplier needsCommit) {
    // The kernel locks the pages that it reads, and a read that is not of whole pages has none.
    if ((offset | end) % SMALLEST_PAGE != 0 || end + LARGEST_PAGE <= lastAppendAt) {
      rest(needsCommit);
    }
  }

  private void rest(BooleanSupplier needsCommit) {
    int caller = Writers.caller();
    // While the appender itself waits, nothing gathers.
    while (restsUntil - System.nanoTime() > 0
        && caller != appender
        && needsCommit.getAsBoolean()
        && !wantsToLeave(caller)) {
      LockSupport.parkNanos(Math.min(BETWEEN_LOOKS, restsUntil - System.nanoTime()));
    }
  }

  /** Whether it has ended or has a signal. Not even SIGKILL ends a wait for an answer. */
  private static boolean wantsToLeave(int thread) {
    long pending = 0;
    long blocked = 0;
    try {
      for (String line : Files.readAllLines(Path.of("/proc/" + thread + "/status"), ISO_8859_1)) {
        if (line.startsWith("SigPnd:") || line.startsWith("ShdPnd:")) {
          pending |= mask(line);
        } else if (line.startsWith("SigBlk:")) {
          blocked = mask(line);
        }
      }
    } catch (IOException gone) {
      return thread != 0;
    }
    return (pending & ~blocked) != 0;
  }

  private static long mask(String line) {
    return Long.parseUnsignedLong(line.substring(line.indexOf(':') + 1).strip(), 16);
  }
}
