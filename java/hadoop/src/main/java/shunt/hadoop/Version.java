package shunt.hadoop;

import java.time.Instant;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import shunt.Attributes;
import shunt.FileType;

/** A file or directory as the store had it at one moment. */
final class Version {
  /** How far the store's description goes. */
  enum Detail {
    FULL,
    /** Good for reading, but a listing has left out attributes. */
    LISTED,
    /** The bytes could change and leave the tag as it is, or are still growing. */
    UNSETTLED
  }

  private static final AtomicLong UNSETTLED_COUNT = new AtomicLong();
  private static final int NANOS_PER_MILLI = 1_000_000;

  final Path path;
  final Attributes attributes;

  /** The same for a file that has grown, and different for one that has replaced it. */
  final String identity;

  /** With the size, different whenever the bytes are. */
  final String tag;

  final Detail detail;

  /** For the store's own use; may be null. */
  final FileStatus status;

  private final long serial;

  Version(
      Path path,
      Attributes attributes,
      String identity,
      String tag,
      Detail detail,
      FileStatus status) {
    this.path = path;
    this.identity = identity;
    this.tag = tag;
    this.detail = detail;
    this.status = status;
    serial = detail == Detail.UNSETTLED ? UNSETTLED_COUNT.incrementAndGet() : 0;
    // The kernel's pages are kept while the times stay the same, and no store's clock is finer
    // than a millisecond. So a trace of the tag goes below that.
    Instant changed =
        attributes.changed().plusNanos(Math.floorMod(tag.hashCode(), NANOS_PER_MILLI));
    this.attributes = attributes.withTimes(attributes.accessed(), attributes.modified(), changed);
  }

  long size() {
    return attributes.size();
  }

  boolean isDirectory() {
    return attributes.type() == FileType.DIRECTORY;
  }

  /** Names one block of these very bytes, for the caches. */
  String key(long block) {
    return block + " " + serial + " " + size() + " " + tag + " " + path.toUri();
  }

  boolean isSameAs(Version other) {
    return isDirectory() == other.isDirectory() && size() == other.size() && tag.equals(other.tag);
  }

  boolean isDescribedAs(Version other) {
    return detail == other.detail && attributes.permissions() == other.attributes.permissions();
  }

  /** Also true if only attributes have changed. */
  boolean hasBytesOf(Version other) {
    return continues(other) && size() == other.size();
  }

  /** Whether a reader of {@code earlier} can go on with this, and not get parts of two files. */
  boolean continues(Version earlier) {
    return !isDirectory()
        && (earlier.size() == 0 || tag.equals(earlier.tag) || identity.equals(earlier.identity));
  }
}
