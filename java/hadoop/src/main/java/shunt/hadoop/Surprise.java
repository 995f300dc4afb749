package shunt.hadoop;

import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.TimeUnit;

/**
 * A version of a file that the kernel may not know of. The catalog guards it.
 *
 * <p>An answer takes effect only when the thread that asked runs again. So for a while, having told
 * one thread says nothing about what another will see.
 */
final class Surprise {
  /** What the kernel may have in mind instead, from the least to the most different. */
  enum Kind {
    /** The catalog has forgotten the file, or knew it by another name. */
    UNKNOWN,
    /** The same file, with another size or time. */
    CHANGED,
    REPLACED
  }

  private static final long SINKING_IN = TimeUnit.SECONDS.toNanos(1);

  final Kind kind;
  private final Set<Integer> told = new HashSet<>();
  private long firstToldAt;

  Surprise(Kind kind) {
    this.kind = kind;
  }

  boolean isOver() {
    return !told.isEmpty() && System.nanoTime() - firstToldAt > SINKING_IN;
  }

  boolean isKnownToCaller() {
    return told.contains(Writers.caller());
  }

  void tellCaller() {
    if (told.isEmpty()) {
      firstToldAt = System.nanoTime();
    }
    told.add(Writers.caller());
  }
}
