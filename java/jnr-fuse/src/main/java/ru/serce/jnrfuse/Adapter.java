package ru.serce.jnrfuse;

import static java.lang.Integer.toUnsignedLong;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.ToIntFunction;
import jnr.ffi.Memory;
import jnr.ffi.Pointer;
import jnr.ffi.Runtime;
import ru.serce.jnrfuse.struct.FileStat;
import ru.serce.jnrfuse.struct.FuseFileInfo;
import ru.serce.jnrfuse.struct.Statvfs;
import ru.serce.jnrfuse.struct.Timespec;
import shunt.Attributes;
import shunt.Errno;
import shunt.ErrnoException;
import shunt.FileType;
import shunt.Handle;
import shunt.Listing;
import shunt.Names;
import shunt.OpenFlags;
import shunt.PathFileSystem;
import shunt.Space;

/** Makes the calls that libfuse 2 would make. */
final class Adapter implements PathFileSystem {
  private static final Runtime RUNTIME = Runtime.getSystemRuntime();
  private static final int PATH_MAX = 4096;
  private static final int XATTR_MAX = 64 * 1024;
  private static final int SCRATCH_SIZE = XATTR_MAX + 1;
  private static final int STRUCT_SIZE = 64;
  private static final int CREATION_FLAGS = 01700;

  /** Native memory is freed only by the collector, so each thread keeps its own. */
  private static final ThreadLocal<Pointer> SCRATCH =
      ThreadLocal.withInitial(() -> Memory.allocateDirect(RUNTIME, SCRATCH_SIZE));

  final FuseFS fileSystem;
  final Operations operations;
  final Arguments arguments;

  private final Set<OpenPath> open = ConcurrentHashMap.newKeySet();

  /** The names under which deleted files live until they are closed. */
  private final Set<String> hidden = ConcurrentHashMap.newKeySet();

  Adapter(FuseFS fileSystem, Operations operations, Arguments arguments) {
    this.fileSystem = fileSystem;
    this.operations = operations;
    this.arguments = arguments;
  }

  @Override
  public boolean checksPermissions() {
    return !arguments.defaultPermissions;
  }

  @Override
  public void checkAccess(String path, int mask) throws IOException {
    operations.call("access", path, () -> fileSystem.access(path, mask));
  }

  @Override
  public Attributes attributes(String path) throws IOException {
    FileStat stat = new FileStat(RUNTIME);
    operations.call("getattr", path, () -> fileSystem.getattr(path, stat));
    return convert(stat);
  }

  Attributes convert(FileStat stat) {
    int mode = stat.st_mode.intValue();
    return new Attributes(
        FileType.ofMode(mode),
        arguments.umask.isPresent() ? 0777 & ~arguments.umask.getAsInt() : mode & 07777,
        stat.st_size.longValue(),
        arguments.uid.orElse(stat.st_uid.intValue()),
        arguments.gid.orElse(stat.st_gid.intValue()),
        stat.st_nlink.intValue(),
        stat.st_blocks.longValue() * 512,
        stat.st_rdev.longValue(),
        instant(stat.st_atim),
        instant(stat.st_mtim),
        instant(stat.st_ctim),
        arguments.useIno ? stat.st_ino.longValue() : 0);
  }

  private static Instant instant(Timespec time) {
    return Instant.ofEpochSecond(time.tv_sec.get(), time.tv_nsec.longValue());
  }

  @Override
  public void list(String path, Listing listing) throws IOException {
    FuseFileInfo info = info(0);
    operations.callIfImplemented("opendir", path, () -> fileSystem.opendir(path, info));
    try {
      // A file system that gives offsets may list a part at a time.
      for (long offset = 0, next; ; offset = next) {
        Batch batch = new Batch();
        long from = offset;
        operations.call(
            "readdir", path, () -> fileSystem.readdir(path, SCRATCH.get(), batch, from, info));
        next = batch.next;
        if (from == 0 || next != from) {
          batch.entries.forEach(entry -> entry.addTo(listing));
        }
        if (next == 0 || next == from) {
          return;
        }
      }
    } finally {
      operations.callIfImplemented("releasedir", path, () -> fileSystem.releasedir(path, info));
    }
  }

  private record Entry(String name, int mode) {
    void addTo(Listing listing) {
      if ((mode & FileStat.S_IFMT) == 0) {
        listing.add(name);
      } else {
        listing.add(name, FileType.ofMode(mode));
      }
    }
  }

  private static final class Batch implements FuseFillDir {
    final List<Entry> entries = new ArrayList<>();
    long next;

    @Override
    public int apply(Pointer listing, ByteBuffer name, Pointer stat, long next) {
      byte[] bytes = new byte[name.remaining()];
      name.get(name.position(), bytes);
      entries.add(
          new Entry(cString(bytes), stat == null ? 0 : FileStat.of(stat).st_mode.intValue()));
      this.next = next;
      return 0;
    }
  }

  @Override
  public void syncDirectory(String path) throws IOException {
    if (operations.has("fsyncdir")) {
      FuseFileInfo info = info(0);
      operations.callIfImplemented("opendir", path, () -> fileSystem.opendir(path, info));
      try {
        operations.call("fsyncdir", path, () -> fileSystem.fsyncdir(path, info));
      } finally {
        operations.callIfImplemented("releasedir", path, () -> fileSystem.releasedir(path, info));
      }
    }
  }

  @Override
  public Handle open(String path, OpenFlags flags) throws IOException {
    FuseFileInfo info = info(flags.bits());
    operations.callIfImplemented("open", path, () -> fileSystem.open(path, info));
    return opened(path, info);
  }

  @Override
  public Handle create(String path, int permissions, OpenFlags flags) throws IOException {
    FuseFileInfo info = info(flags.bits());
    try {
      operations.call(
          "create", path, () -> fileSystem.create(path, FileStat.S_IFREG | permissions, info));
      return opened(path, info);
    } catch (ErrnoException e) {
      if (!e.is(Errno.ENOSYS)) {
        throw e;
      }
      createSpecial(path, FileType.FILE, permissions, 0);
      return open(path, new OpenFlags(flags.bits() & ~CREATION_FLAGS));
    }
  }

  private static FuseFileInfo info(int flags) {
    FuseFileInfo info = FuseFileInfo.of(Memory.allocate(RUNTIME, STRUCT_SIZE));
    info.flags.set(flags);
    return info;
  }

  private Handle opened(String path, FuseFileInfo info) {
    OpenPath file = new OpenPath(this, path, info);
    open.add(file);
    return file;
  }

  void closed(OpenPath file) throws IOException {
    file.lock.readLock().lock();
    try {
      open.remove(file);
      unlinkIfUnused(file.path);
    } finally {
      file.lock.readLock().unlock();
    }
  }

  private void unlinkIfUnused(String path) throws IOException {
    if (hidden.contains(path) && !isOpen(path) && hidden.remove(path)) {
      operations.call("unlink", path, () -> fileSystem.unlink(path));
    }
  }

  private boolean isOpen(String path) {
    return open.stream().anyMatch(file -> file.path.equals(path));
  }

  @Override
  public void delete(String path) throws IOException {
    if (!operations.has("unlink") || !hideIfOpen(path)) {
      operations.call("unlink", path, () -> fileSystem.unlink(path));
    }
  }

  /** An open file needs a path, so it is only renamed until it is closed. */
  private boolean hideIfOpen(String path) throws IOException {
    if (arguments.hardRemove || !operations.has("rename") || !isOpen(path)) {
      return false;
    }
    String hiding =
        path.substring(0, path.lastIndexOf('/'))
            + String.format("/.fuse_hidden%016x", ThreadLocalRandom.current().nextLong());
    move(path, hiding);
    hidden.add(hiding);
    unlinkIfUnused(hiding);
    return true;
  }

  @Override
  public void rename(String from, String to, boolean replace) throws IOException {
    // The kernel has checked `replace` against what it knows; libfuse 2 can pass on no more.
    hideIfOpen(to);
    move(from, to);
  }

  private void move(String from, String to) throws IOException {
    List<OpenPath> moving =
        open.stream()
            .filter(file -> file.path.equals(from) || file.path.startsWith(from + "/"))
            .toList();
    moving.forEach(file -> file.lock.writeLock().lock());
    try {
      operations.call("rename", from, () -> fileSystem.rename(from, to));
      for (OpenPath file : moving) {
        String moved = to + file.path.substring(from.length());
        if (hidden.remove(file.path)) {
          hidden.add(moved);
        }
        file.path = moved;
      }
    } finally {
      moving.forEach(file -> file.lock.writeLock().unlock());
    }
  }

  @Override
  public void createDirectory(String path, int permissions) throws IOException {
    operations.call("mkdir", path, () -> fileSystem.mkdir(path, permissions));
  }

  @Override
  public void deleteDirectory(String path) throws IOException {
    operations.call("rmdir", path, () -> fileSystem.rmdir(path));
  }

  @Override
  public void createSpecial(String path, FileType type, int permissions, long device)
      throws IOException {
    operations.call("mknod", path, () -> fileSystem.mknod(path, type.bits() | permissions, device));
  }

  @Override
  public void createSymlink(String path, String target) throws IOException {
    operations.call("symlink", path, () -> fileSystem.symlink(target, path));
  }

  @Override
  public void createLink(String path, String existing) throws IOException {
    operations.call("link", path, () -> fileSystem.link(existing, path));
  }

  @Override
  public String readSymlink(String path) throws IOException {
    Pointer target = SCRATCH.get().slice(0, PATH_MAX + 1);
    target.setMemory(0, PATH_MAX + 1, (byte) 0);
    operations.call("readlink", path, () -> fileSystem.readlink(path, target, PATH_MAX + 1));
    return cString(bytes(target, PATH_MAX));
  }

  @Override
  public void truncate(String path, long size) throws IOException {
    operations.call("truncate", path, () -> fileSystem.truncate(path, size));
  }

  @Override
  public void setPermissions(String path, int permissions) throws IOException {
    // File systems store this mode as it is, so it has the type too.
    int mode = attributes(path).type().bits() | permissions;
    operations.call("chmod", path, () -> fileSystem.chmod(path, mode));
  }

  @Override
  public void setOwner(String path, int uid, int gid) throws IOException {
    operations.call(
        "chown", path, () -> fileSystem.chown(path, toUnsignedLong(uid), toUnsignedLong(gid)));
  }

  @Override
  public void setTimes(String path, Optional<Instant> accessed, Optional<Instant> modified)
      throws IOException {
    Attributes current = accessed.isPresent() && modified.isPresent() ? null : attributes(path);
    Timespec[] times = {
      timespec(accessed.orElseGet(() -> current.accessed())),
      timespec(modified.orElseGet(() -> current.modified()))
    };
    operations.call("utimens", path, () -> fileSystem.utimens(path, times));
  }

  private static Timespec timespec(Instant instant) {
    Timespec time = Timespec.of(Memory.allocate(RUNTIME, STRUCT_SIZE));
    time.tv_sec.set(instant.getEpochSecond());
    time.tv_nsec.set(instant.getNano());
    return time;
  }

  @Override
  public byte[] getXattr(String path, String name) throws IOException {
    return fill("getxattr", path, value -> fileSystem.getxattr(path, name, value, XATTR_MAX));
  }

  @Override
  public List<String> listXattrs(String path) throws IOException {
    String names =
        Names.decode(fill("listxattr", path, list -> fileSystem.listxattr(path, list, XATTR_MAX)));
    return Arrays.stream(names.split("\0", -1)).filter(name -> !name.isEmpty()).toList();
  }

  @Override
  public void setXattr(String path, String name, byte[] value) throws IOException {
    SCRATCH.get().put(0, value, 0, value.length);
    operations.call(
        "setxattr", path, () -> fileSystem.setxattr(path, name, SCRATCH.get(), value.length, 0));
  }

  @Override
  public void removeXattr(String path, String name) throws IOException {
    operations.call("removexattr", path, () -> fileSystem.removexattr(path, name));
  }

  @Override
  public Space space() throws IOException {
    Statvfs space = new Statvfs(RUNTIME);
    operations.callIfImplemented("statfs", "/", () -> fileSystem.statfs("/", space));
    long unit =
        space.f_frsize.longValue() != 0 ? space.f_frsize.longValue() : space.f_bsize.longValue();
    return new Space(
        space.f_blocks.get() * unit,
        space.f_bfree.get() * unit,
        space.f_bavail.get() * unit,
        space.f_files.get(),
        space.f_ffree.get());
  }

  private byte[] fill(String operation, String path, ToIntFunction<Pointer> filler)
      throws IOException {
    Pointer memory = SCRATCH.get();
    int length = operations.call(operation, path, () -> filler.applyAsInt(memory));
    if (length > XATTR_MAX) {
      throw Errno.E2BIG.exception();
    }
    return bytes(memory, length);
  }

  private static byte[] bytes(Pointer memory, int length) {
    byte[] bytes = new byte[length];
    memory.get(0, bytes, 0, length);
    return bytes;
  }

  private static String cString(byte[] bytes) {
    int end = 0;
    while (end < bytes.length && bytes[end] != 0) {
      end++;
    }
    return Names.decode(Arrays.copyOf(bytes, end));
  }
}
