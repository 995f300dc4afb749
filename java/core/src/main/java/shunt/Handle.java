package shunt;

import java.io.Closeable;
import java.io.IOException;
import java.time.Instant;
import java.util.Optional;
import java.util.OptionalLong;

/**
 * An open file. It goes on meaning the same file when that is renamed or deleted, and its methods
 * may be called from several threads at once. A lambda makes a read-only one.
 */
@FunctionalInterface
public interface Handle extends Closeable {
  /** How the kernel's page cache treats an open file. */
  enum Caching {
    /** As the mount's {@link MountOptions.Cache} says. */
    DEFAULT,
    /** What earlier opens have cached is still good. */
    KEEP,
    /** What earlier opens have cached is dropped. */
    DROP,
    /** Every read and write reaches the handle, whatever size the file claims to have. */
    DIRECT
  }

  /** A read-only handle on {@code content}, which is not copied. */
  static Handle of(byte[] content) {
    return new Handle() {
      @Override
      public void read(Buffer into, long offset) {
        if (offset < content.length) {
          into.put(content, (int) offset, content.length - (int) offset);
        }
      }

      @Override
      public OptionalLong sizeIfKnown() {
        return OptionalLong.of(content.length);
      }
    };
  }

  /** Fills {@code into} with the bytes from {@code offset} on. Leaving room means end of file. */
  void read(Buffer into, long offset) throws IOException;

  /**
   * Writes at {@code offset}. The caller is told of as many bytes as were taken from {@code data}.
   */
  default void write(Buffer data, long offset) throws IOException {
    throw Errno.EROFS.exception();
  }

  /**
   * Writes for a descriptor with {@code O_APPEND}. {@code knownEnd} is the size as the kernel knows
   * it, which is exact unless others write behind the mount.
   */
  default void append(Buffer data, long knownEnd) throws IOException {
    write(data, knownEnd);
  }

  /** Sets the size. */
  default void truncate(long size) throws IOException {
    throw Errno.EROFS.exception();
  }

  /** {@code fallocate}: reserves a range, and extends the file over it unless {@code keepSize}. */
  default void allocate(long offset, long length, boolean keepSize) throws IOException {
    throw Errno.EOPNOTSUPP.exception();
  }

  /** {@code fallocate}: makes a range read as zeros, and leaves the size alone. */
  default void punchHole(long offset, long length) throws IOException {
    throw Errno.EOPNOTSUPP.exception();
  }

  /**
   * Called at each {@code close} of a descriptor, which waits for it and reports its error. More
   * writes may follow, through a duplicate of the descriptor.
   */
  default void flush() throws IOException {}

  /**
   * Whether {@link #flush} is worth a request at each {@code close}. By default, if it is
   * overridden.
   */
  default boolean needsFlush() {
    return Overrides.FLUSH.get(getClass());
  }

  /** {@code fsync}, or with {@code dataOnly} {@code fdatasync}. */
  default void sync(boolean dataOnly) throws IOException {
    flush();
  }

  /** Called once, some time after the last {@code close} has returned. An error is only logged. */
  @Override
  default void close() throws IOException {}

  /** Asked once, when the file is opened. */
  default Caching caching() {
    return Caching.DEFAULT;
  }

  /**
   * Whether the file has lost its name behind the mount. The name then gets a new inode, so that
   * the kernel does not mix two files' bytes. This must not block.
   */
  default boolean isDetached() {
    return false;
  }

  /**
   * What {@code open} has found, if files can change behind the mount. If the kernel meant another
   * {@link Attributes#fileId} or size, it looks the name up again. This must not block.
   */
  default Optional<Attributes> openedAttributes() {
    return Optional.empty();
  }

  /**
   * Asked in place of {@link #openedAttributes} and, of a file without a name, {@link #attributes},
   * if those are empty.
   */
  default OptionalLong sizeIfKnown() throws IOException {
    return OptionalLong.empty();
  }

  /** The attributes, if the handle has them. Asked of new files, and of those without a name. */
  default Optional<Attributes> attributes() throws IOException {
    return Optional.empty();
  }

  /** {@code fchmod} of a deleted file. */
  default void setPermissions(int permissions) throws IOException {
    throw Errno.EOPNOTSUPP.exception();
  }

  /** {@code fchown} of a deleted file. */
  default void setOwner(int uid, int gid) throws IOException {
    throw Errno.EOPNOTSUPP.exception();
  }

  /** {@code futimens} of a deleted file. */
  default void setTimes(Optional<Instant> accessed, Optional<Instant> modified) throws IOException {
    throw Errno.EOPNOTSUPP.exception();
  }
}
