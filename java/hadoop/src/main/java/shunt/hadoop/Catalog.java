package shunt.hadoop;

import java.io.IOException;
import java.time.Instant;
import java.util.HashMap;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.fs.Path;
import shunt.hadoop.Surprise.Kind;
import shunt.hadoop.Version.Detail;

/** The store's latest answers about its paths. The least recently used are forgotten. */
final class Catalog {
  /** About what an entry takes of the heap, with the largest of the stores' statuses. */
  private static final int ENTRY_BYTES = 2048;

  /** An opener that is sent back does not return if its lookup fails. */
  private static final long LONGEST_RETURN = TimeUnit.SECONDS.toNanos(1);

  /**
   * An answer.
   *
   * @param version null if there was nothing
   * @param askedAt from {@link System#nanoTime}; it was true at some moment after this
   */
  record Known(Version version, long askedAt) {
    long age() {
      return System.nanoTime() - askedAt;
    }

    boolean isListedOnly() {
      return version != null && version.detail == Detail.LISTED;
    }
  }

  private static final class Entry {
    Known known;
    Instant describedAt;
    boolean wasRead;
    Surprise surprise;
  }

  private final Store store;
  private final int capacity;
  private final Map<Path, Entry> entries = new LinkedHashMap<>(16, 0.75f, true);
  private final Map<Integer, Long> sentBackAt = new HashMap<>();

  /** An answer asked for before this may have been overtaken by a change through the mount. */
  private long floor = System.nanoTime();

  private volatile long lifetime;

  Catalog(Store store, long memory) {
    this.store = store;
    capacity = (int) Math.min(Integer.MAX_VALUE, memory / ENTRY_BYTES);
  }

  int capacity() {
    return capacity;
  }

  /** For how many nanoseconds an answer may be used. */
  long lifetime() {
    return lifetime;
  }

  void setLifetime(long nanos) {
    lifetime = nanos;
  }

  boolean isFresh(Known known) {
    return known != null && known.age() < lifetime;
  }

  /** The last answer, however old; null if there is none or it found nothing. */
  synchronized Known peek(Path path) {
    Entry entry = entries.get(path);
    return entry == null || entry.known.version == null ? null : entry.known;
  }

  /** An answer with all attributes, no older than the mount allows. */
  Known get(Path path) throws IOException {
    Known known = peek(path);
    return isFresh(known) && !known.isListedOnly() ? known : fetch(path);
  }

  Known fetch(Path path) throws IOException {
    Known before = peek(path);
    long askedAt = System.nanoTime();
    return put(
        path, new Known(store.find(path, before != null && before.version.isDirectory()), askedAt));
  }

  List<Known> list(Path directory, int limit) throws IOException {
    long askedAt = System.nanoTime();
    return store.list(directory, limit).stream()
        .map(version -> put(version.path, new Known(version, askedAt)))
        .toList();
  }

  /** Returns the answer, with what an earlier one adds to it, or a later one in its place. */
  synchronized Known put(Path path, Known answer) {
    Entry entry = entries.get(path);
    boolean overtaken =
        entry != null && answer.askedAt - entry.known.askedAt < 0 && !adds(answer, entry.known);
    if (overtaken && entry.known.version != null) {
      return entry.known.isListedOnly() && !answer.isListedOnly() ? answer : entry.known;
    }
    if (overtaken || answer.askedAt - floor < 0) {
      return answer;
    }
    Version old = entry == null ? null : entry.known.version;
    if (entry == null) {
      entries.put(path, entry = new Entry());
      evict();
    }
    Version version = answer.version;
    boolean comparable = old != null && version != null && !old.isDirectory();
    entry.wasRead &= comparable && version.isSameAs(old);
    if (version == null || version.isDirectory()) {
      entry.surprise = null;
    } else if (!comparable || !version.isSameAs(old)) {
      Kind kind =
          !comparable ? Kind.UNKNOWN : version.continues(old) ? Kind.CHANGED : Kind.REPLACED;
      Surprise earlier = surprise(path);
      entry.surprise =
          new Surprise(earlier != null && earlier.kind == Kind.REPLACED ? Kind.REPLACED : kind);
    }
    boolean addsNothing = comparable && adds(entry.known, answer);
    // Attributes change only with the store's time, unless that happens within its tick.
    if (addsNothing && entry.describedAt.isAfter(old.attributes.changed().plus(Store.CLOCK_TICK))) {
      entry.known = new Known(old, answer.askedAt);
    } else if (!addsNothing || !isFresh(entry.known)) {
      entry.known = answer;
      entry.describedAt = Instant.now();
    }
    return entry.known;
  }

  /** Whether {@code full} has all that a listing has said of a file, and what it has left out. */
  private static boolean adds(Known full, Known listed) {
    return listed.isListedOnly()
        && full.version != null
        && full.version.detail == Detail.FULL
        && full.version.isSameAs(listed.version)
        && full.version.attributes.changed().equals(listed.version.attributes.changed());
  }

  private void evict() {
    for (Iterator<Entry> oldest = entries.values().iterator(); entries.size() > capacity; ) {
      Known evicted = oldest.next().known;
      oldest.remove();
      if (evicted.version == null && evicted.askedAt - floor > 0) {
        floor = evicted.askedAt;
      }
    }
  }

  /** Records a change through the mount. A null version leaves its outcome to be asked for. */
  synchronized void changed(Path path, Version version) {
    entries.remove(path);
    put(path, new Known(version, System.nanoTime()));
    setSurprise(path, null);
  }

  /** The same, for a change that moves the time of the path's directory too. */
  synchronized void entryChanged(Path path, Version version) {
    changed(path, version);
    if (store.hasDirectories() && !path.isRoot()) {
      changed(path.getParent(), null);
    }
  }

  synchronized void forgetTree(Path top) {
    String prefix = top.isRoot() ? "/" : top.toUri().getPath() + "/";
    entries
        .keySet()
        .removeIf(path -> path.equals(top) || path.toUri().getPath().startsWith(prefix));
    floor = System.nanoTime();
  }

  /** Records a commit that has come out with another size than the kernel has seen written. */
  synchronized void storedWithMore(Path path, Version version) {
    entryChanged(path, version);
    setSurprise(path, new Surprise(Kind.CHANGED));
  }

  private void setSurprise(Path path, Surprise surprise) {
    Entry entry = entries.get(path);
    if (entry != null) {
      entry.surprise = surprise;
    }
  }

  /** Null if the kernel knows the path's latest version. */
  private Surprise surprise(Path path) {
    Entry entry = entries.get(path);
    if (entry != null && entry.surprise != null && entry.surprise.isOver()) {
      entry.surprise = null;
    }
    return entry == null ? null : entry.surprise;
  }

  /** Records that the calling thread is taking this version to the kernel. */
  synchronized void told(Version version) {
    Surprise surprise = surprise(version.path);
    if (surprise != null && version.isSameAs(entries.get(version.path).known.version)) {
      surprise.tellCaller();
    }
  }

  /**
   * Whether an opener must look the name up again, because the kernel may have something in mind
   * that is at least as different as {@code harmful}.
   */
  synchronized boolean sendsBack(Path path, Kind harmful, boolean repeated) {
    Surprise surprise = surprise(path);
    if (surprise == null || surprise.kind.compareTo(harmful) < 0 || surprise.isKnownToCaller()) {
      return false;
    }
    if (repeated) {
      // No lookup follows: the program gets the error, and its next open starts anew.
      return true;
    }
    surprise.tellCaller();
    long now = System.nanoTime();
    sentBackAt.values().removeIf(then -> now - then > LONGEST_RETURN);
    sentBackAt.put(Writers.caller(), now);
    return true;
  }

  /** Whether the calling thread's open is the kernel's second and last attempt. True only once. */
  synchronized boolean takeReturn() {
    Long then = sentBackAt.isEmpty() ? null : sentBackAt.remove(Writers.caller());
    return then != null && System.nanoTime() - then < LONGEST_RETURN;
  }

  /** Whether a program has read this version, so that the kernel may have its pages. */
  synchronized boolean wasRead(Path path) {
    Entry entry = entries.get(path);
    return entry != null && entry.wasRead;
  }

  synchronized void setRead(Path path, boolean wasRead) {
    Entry entry = entries.get(path);
    if (entry != null) {
      entry.wasRead = wasRead;
    }
  }
}
