package shunt;

import java.io.IOException;
import java.time.Instant;
import java.util.List;
import java.util.Optional;

/**
 * A file system to {@linkplain Mount#mount mount}. Three methods make a read-only one.
 *
 * <p><b>Paths</b> are absolute within the mount, such as {@code "/"} or {@code "/a/b"}. They hold
 * no {@code .}, {@code ..} or symbolic link before their last name, and are never followed. {@link
 * Names} says how bytes become strings.
 *
 * <p><b>Threads.</b> Calls arrive on many threads at once. No path is renamed or removed through
 * the mount while a call uses it.
 *
 * <p><b>Errors.</b> Throw {@link Errno#exception()}, or the fitting exception of {@code
 * java.nio.file}. Anything else is logged, and the caller gets {@code EIO}.
 *
 * <p><b>Permissions</b> are checked by the kernel against {@link #attributes}, unless {@link
 * #checksPermissions}.
 */
public interface PathFileSystem {
  /** The file's attributes; {@code ENOENT} if there is none. */
  Attributes attributes(String path) throws IOException;

  /** Adds all entries of a directory to {@code listing}. */
  void list(String path, Listing listing) throws IOException;

  /** Opens a regular file that exists. For {@code O_TRUNC}, {@link #truncate} follows. */
  Handle open(String path, OpenFlags flags) throws IOException;

  /** Creates a regular file and opens it; {@code EEXIST} if the name is taken. */
  default Handle create(String path, int permissions, OpenFlags flags) throws IOException {
    throw Errno.EROFS.exception();
  }

  /** Creates a directory. */
  default void createDirectory(String path, int permissions) throws IOException {
    throw Errno.EROFS.exception();
  }

  /** Creates a pipe, socket or device file. */
  default void createSpecial(String path, FileType type, int permissions, long device)
      throws IOException {
    throw Errno.EPERM.exception();
  }

  /** Creates a symbolic link at {@code path}. */
  default void createSymlink(String path, String target) throws IOException {
    throw Errno.EPERM.exception();
  }

  /** Makes {@code path} a further name of the file at {@code existing}. */
  default void createLink(String path, String existing) throws IOException {
    throw Errno.EPERM.exception();
  }

  /** The target of a symbolic link. */
  default String readSymlink(String path) throws IOException {
    throw Errno.EINVAL.exception();
  }

  /** Removes the name of anything but a directory. Its open handles stay in use. */
  default void delete(String path) throws IOException {
    throw Errno.EROFS.exception();
  }

  /** Removes a directory; {@code ENOTEMPTY} unless it is empty. */
  default void deleteDirectory(String path) throws IOException {
    throw Errno.EROFS.exception();
  }

  /**
   * Moves a file or directory. What {@code to} names is replaced, unless it is a directory with
   * entries ({@code ENOTEMPTY}) or {@code replace} is false ({@code EEXIST}).
   */
  default void rename(String from, String to, boolean replace) throws IOException {
    throw Errno.EROFS.exception();
  }

  /** Swaps two names atomically. */
  default void exchange(String first, String second) throws IOException {
    throw Errno.EINVAL.exception();
  }

  /** Sets the size of a file by its name. It may be open. */
  default void truncate(String path, long size) throws IOException {
    try (Handle handle = open(path, OpenFlags.WRITE)) {
      handle.truncate(size);
      handle.flush();
    }
  }

  /** {@code chmod}. */
  default void setPermissions(String path, int permissions) throws IOException {
    throw Errno.EOPNOTSUPP.exception();
  }

  /** {@code chown}; -1 leaves the owner or the group as it is. */
  default void setOwner(String path, int uid, int gid) throws IOException {
    throw Errno.EOPNOTSUPP.exception();
  }

  /** {@code utimensat}; an empty time stays as it is. */
  default void setTimes(String path, Optional<Instant> accessed, Optional<Instant> modified)
      throws IOException {
    throw Errno.EOPNOTSUPP.exception();
  }

  /**
   * The value of an extended attribute; {@code ENODATA} if there is none. After one {@code ENOSYS}
   * the kernel stops asking.
   */
  default byte[] getXattr(String path, String name) throws IOException {
    throw Errno.ENOSYS.exception();
  }

  /** The names of a file's extended attributes. */
  default List<String> listXattrs(String path) throws IOException {
    throw Errno.ENOSYS.exception();
  }

  /**
   * Sets an extended attribute. {@code XATTR_CREATE} and {@code XATTR_REPLACE} are already checked.
   */
  default void setXattr(String path, String name, byte[] value) throws IOException {
    throw Errno.ENOSYS.exception();
  }

  /** Removes an extended attribute; {@code ENODATA} if there is none. */
  default void removeXattr(String path, String name) throws IOException {
    throw Errno.ENOSYS.exception();
  }

  /** Makes a directory's entries durable. */
  default void syncDirectory(String path) throws IOException {}

  /**
   * True to have the kernel check no permissions, because every method checks {@link
   * Caller#current} itself. What the kernel has cached is then given to anyone who may enter the
   * mount.
   */
  default boolean checksPermissions() {
    return false;
  }

  /** With {@link #checksPermissions}: answers {@code access} and {@code chdir}, with their mask. */
  default void checkAccess(String path, int mask) throws IOException {}

  /**
   * True if no method, here or in a {@link Handle}, waits for a disk or a network, or starts a
   * thread or a process. A mount made by root then answers on each caller's own processor, which
   * about halves a call's cost. The threads that do so are pinned and give way to all others, and
   * whatever they started would inherit both.
   */
  default boolean onlyComputes() {
    return false;
  }

  /** What {@code df} shows. */
  default Space space() throws IOException {
    return Space.of(0, 0);
  }

  /**
   * Called once mounted, possibly after the first calls. A file system with a cache of its own
   * learns {@link MountOptions#lifetime} here, and answers {@link Attributes#withAge with the age}.
   */
  default void mounted(MountOptions options) {}

  /** Called by {@link Mount#invalidate}, before the kernel is told. */
  default void invalidate(String path) {}
}
