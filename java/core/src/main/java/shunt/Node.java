package shunt;

import java.time.Duration;
import java.time.Instant;
import java.util.function.Predicate;

/** An inode that the kernel knows. */
final class Node {
  /** The coarsest clock that stores use for modification times: a zip file's. */
  private static final Duration CLOCK_TICK = Duration.ofSeconds(2);

  private static final long UNTOUCHED = Long.MIN_VALUE;

  final long number;

  // Guarded by Nodes. The lists run through their members, to keep a file's objects few.
  Nodes.Link latestLink;
  Node nextInBucket;
  long lookups;

  private OpenFile latestFile;
  private volatile Attributes last;
  private volatile long touchedAt = UNTOUCHED;
  private long size;
  private Attributes cachedVersion;

  /** Whether the kernel may have kept an earlier size: it drops one of two answers that cross. */
  private boolean sizeInDoubt;

  Node(long number, Attributes attributes) {
    this.number = number;
    last = attributes;
    size = attributes.size();
  }

  /** The attributes that the file system gave last. */
  Attributes last() {
    return last;
  }

  /** The best that can be said of a file with no name left: those, and what was done since. */
  synchronized Attributes estimate() {
    return size == last.size() ? last : last.withSize(size);
  }

  synchronized void remember(Attributes attributes) {
    if (attributes.type() == FileType.FILE
        && (attributes.size() != size || !attributes.changed().equals(last.changed()))) {
      // A listing from before a change behind the mount must not undo this answer.
      touch();
      sizeInDoubt |= attributes.size() != size;
    }
    last = attributes;
    size = attributes.size();
  }

  synchronized void resized(long newSize) {
    size = newSize;
    touch();
  }

  synchronized boolean hasSize(long expected) {
    return size == expected;
  }

  /** Takes the size that a new handle has found. True if the kernel must forget the one it has. */
  synchronized boolean correctSize(long actual) {
    // Forgetting also drops the answer that an earlier opener is waiting for.
    if (size == actual && (!sizeInDoubt || isOpen())) {
      return false;
    }
    sizeInDoubt = false;
    resized(actual);
    return true;
  }

  /** Whether it is open with another size, which no later open would put right for its readers. */
  synchronized boolean contradicts(Attributes listed) {
    return isOpen() && size != listed.size();
  }

  synchronized void wroteUpTo(long end) {
    resized(Math.max(size, end));
  }

  /** Returns how many names the file has left. */
  synchronized int dropLink() {
    int left = last.type() == FileType.DIRECTORY ? 0 : Math.max(0, last.links() - 1);
    last = last.withLinks(left, last.fileId());
    return left;
  }

  boolean isSameFile(Attributes other) {
    Attributes mine = last;
    return number == Nodes.ROOT
        || (mine.type() == other.type() && mine.fileId() == other.fileId() && !isDetached());
  }

  /** All of a node's handles mean one file, so any of them can tell. */
  synchronized boolean isDetached() {
    return latestFile != null && latestFile.handle.isDetached();
  }

  /** Records a change, which outdates the listings that are being read. */
  void touch() {
    touchedAt = System.nanoTime();
  }

  /** Keeps the record of a child's change when the child is forgotten. */
  void inheritTouch(Node child) {
    if (child.touchedAt > touchedAt) {
      touch();
    }
  }

  boolean touchedSince(long nanoTime) {
    return touchedAt >= nanoTime;
  }

  /**
   * Whether the pages cached under earlier opens are still good, going by the file's times. A time
   * that is missing, or so recent that another change could leave it as it is, proves nothing.
   */
  synchronized boolean revalidateCache(Attributes opened) {
    Instant modified = opened.modified();
    if (cachedVersion != null
        && modified.equals(cachedVersion.modified())
        && opened.changed().equals(cachedVersion.changed())) {
      return true;
    }
    boolean settled =
        modified.isAfter(Instant.EPOCH) && modified.isBefore(Instant.now().minus(CLOCK_TICK));
    cachedVersion = settled ? opened : null;
    return false;
  }

  synchronized boolean isOpen() {
    return latestFile != null;
  }

  synchronized void opened(OpenFile file) {
    file.earlier = latestFile;
    latestFile = file;
  }

  /** Takes a further reference to one of the open files; null if none suits. */
  synchronized OpenFile borrow(Predicate<OpenFlags> suits) {
    for (OpenFile file = latestFile; file != null; file = file.earlier) {
      if (suits.test(file.flags)) {
        file.references++;
        return file;
      }
    }
    return null;
  }

  /** Gives a reference back, and returns whether it was the last. */
  synchronized boolean giveBack(OpenFile file) {
    if (--file.references > 0) {
      return false;
    }
    if (latestFile == file) {
      latestFile = file.earlier;
    } else {
      OpenFile later = latestFile;
      while (later.earlier != file) {
        later = later.earlier;
      }
      later.earlier = file.earlier;
    }
    return true;
  }
}
