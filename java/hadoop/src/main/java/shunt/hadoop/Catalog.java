package shunt.hadoop;

import java.io.IOException;
import java.time.Instant;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.fs.Path;
import shunt.hadoop.Version.Detail;

/** The store's latest answers about its paths. The least recently used are forgotten. */
final class Catalog {
  /** About what an entry takes of the heap, with the largest of the stores' statuses. */
  private static final int ENTRY_BYTES = 2048;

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
    boolean surprising;
  }

  private final Store store;
  private final int capacity;
  private final Map<Path, Entry> entries = new LinkedHashMap<>(16, 0.75f, true);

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

  /** Returns the answer, with what an earlier one adds to it. */
  synchronized Known put(Path path, Known answer) {
    Entry entry = entries.get(path);
    boolean overtaken =
        entry != null && answer.askedAt - entry.known.askedAt < 0 && !adds(answer, entry.known);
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
    entry.surprising = comparable && (entry.surprising || !version.continues(old));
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

  /** Whether the kernel may take the path for a file that another has replaced. Then it is told. */
  synchronized boolean takeSurprise(Path path) {
    Entry entry = entries.get(path);
    boolean surprising = entry != null && entry.surprising;
    if (surprising) {
      entry.surprising = false;
    }
    return surprising;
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
