package shunt;

import static java.util.Objects.requireNonNull;

import java.time.Duration;
import java.time.Instant;

/**
 * What {@code stat} shows of a file. Start from {@link #file}, {@link #directory} or {@link
 * #symlink} and change what you know.
 *
 * @param permissions the low twelve bits of the mode
 * @param uid the owner, or {@link #MOUNTER}
 * @param gid the group, or {@link #MOUNTER}
 * @param links the number of names that the file has
 * @param allocated the bytes of storage in use, for {@code du}
 * @param device which device a device file stands for
 * @param fileId the inode number: equal for all hard links to one file, and different for all other
 *     files. With 0, a number is derived from the path
 * @param age how long ago all this was known to be true. The kernel keeps it for that much less
 */
public record Attributes(
    FileType type,
    int permissions,
    long size,
    int uid,
    int gid,
    int links,
    long allocated,
    long device,
    Instant accessed,
    Instant modified,
    Instant changed,
    long fileId,
    Duration age) {

  /** Stands for the user, or the group, of the process that serves the mount. */
  public static final int MOUNTER = -1;

  /** Checks what the kernel would otherwise reject without saying why. */
  public Attributes {
    requireNonNull(type, "type");
    requireNonNull(accessed, "accessed");
    requireNonNull(modified, "modified");
    requireNonNull(changed, "changed");
    if ((permissions & ~07777) != 0) {
      throw new IllegalArgumentException("permissions 0" + Integer.toOctalString(permissions));
    }
    if (size < 0 || allocated < 0 || links < 0 || age.isNegative()) {
      throw new IllegalArgumentException("negative size, allocation, link count or age");
    }
  }

  /** Attributes that are true now. */
  public Attributes(
      FileType type,
      int permissions,
      long size,
      int uid,
      int gid,
      int links,
      long allocated,
      long device,
      Instant accessed,
      Instant modified,
      Instant changed,
      long fileId) {
    this(
        type,
        permissions,
        size,
        uid,
        gid,
        links,
        allocated,
        device,
        accessed,
        modified,
        changed,
        fileId,
        Duration.ZERO);
  }

  /** A regular file with mode 0644, owned by the mounter. */
  public static Attributes file(long size) {
    return of(FileType.FILE, 0644, size);
  }

  /** A directory with mode 0755, owned by the mounter. */
  public static Attributes directory() {
    return of(FileType.DIRECTORY, 0755, 0);
  }

  /** A symbolic link to {@code target}, owned by the mounter. */
  public static Attributes symlink(String target) {
    return of(FileType.SYMLINK, 0777, Names.encode(target).length);
  }

  /** A file of any type, owned by the mounter. */
  public static Attributes of(FileType type, int permissions, long size) {
    // One link tells `find` that a directory's subdirectories are not counted.
    Instant never = Instant.EPOCH;
    return new Attributes(
        type, permissions, size, MOUNTER, MOUNTER, 1, size, 0, never, never, never, 0);
  }

  /** With other permission bits. */
  public Attributes withPermissions(int permissions) {
    return new Attributes(
        type,
        permissions,
        size,
        uid,
        gid,
        links,
        allocated,
        device,
        accessed,
        modified,
        changed,
        fileId,
        age);
  }

  /** With another size, all of it allocated. */
  public Attributes withSize(long size) {
    return new Attributes(
        type,
        permissions,
        size,
        uid,
        gid,
        links,
        size,
        device,
        accessed,
        modified,
        changed,
        fileId,
        age);
  }

  /** With another owner and group. */
  public Attributes withOwner(int uid, int gid) {
    return new Attributes(
        type,
        permissions,
        size,
        uid,
        gid,
        links,
        allocated,
        device,
        accessed,
        modified,
        changed,
        fileId,
        age);
  }

  /** With all three times set to one. */
  public Attributes withTime(Instant time) {
    return withTimes(time, time, time);
  }

  /** With other times. */
  public Attributes withTimes(Instant accessed, Instant modified, Instant changed) {
    return new Attributes(
        type,
        permissions,
        size,
        uid,
        gid,
        links,
        allocated,
        device,
        accessed,
        modified,
        changed,
        fileId,
        age);
  }

  /** With a link count, and the id by which the file's other names are recognised. */
  public Attributes withLinks(int links, long fileId) {
    return new Attributes(
        type,
        permissions,
        size,
        uid,
        gid,
        links,
        allocated,
        device,
        accessed,
        modified,
        changed,
        fileId,
        age);
  }

  /** For attributes that come from a cache of the file system's own. */
  public Attributes withAge(Duration age) {
    return new Attributes(
        type,
        permissions,
        size,
        uid,
        gid,
        links,
        allocated,
        device,
        accessed,
        modified,
        changed,
        fileId,
        age);
  }
}
