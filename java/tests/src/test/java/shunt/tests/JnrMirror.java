package shunt.tests;

import java.io.File;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import jnr.ffi.LibraryLoader;
import jnr.ffi.Pointer;
import jnr.ffi.Runtime;
import jnr.ffi.Struct;
import ru.serce.jnrfuse.ErrorCodes;
import ru.serce.jnrfuse.FuseFillDir;
import ru.serce.jnrfuse.FuseStubFS;
import ru.serce.jnrfuse.struct.FileStat;
import ru.serce.jnrfuse.struct.FuseBufvec;
import ru.serce.jnrfuse.struct.FuseFileInfo;
import ru.serce.jnrfuse.struct.Statvfs;
import ru.serce.jnrfuse.struct.Timespec;

/**
 * A jnr-fuse file system that mirrors a directory through libc, so that the layout of the structs
 * counts. It reads by path and writes by handle. Arguments: DIRECTORY MOUNTPOINT plain|vectors.
 */
public class JnrMirror extends FuseStubFS {
  /** The calls of the C library. */
  public interface Libc {
    int fstatat(int directory, String path, Pointer stat, int flags);

    int open(String path, int flags, long mode);

    int close(int file);

    long pread(int file, Pointer into, long size, long offset);

    long pwrite(int file, Pointer data, long size, long offset);

    long readlink(String path, Pointer into, long size);

    int mkdir(String path, long mode);

    int mknod(String path, long mode, long device);

    int remove(String path);

    int symlink(String target, String path);

    int rename(String from, String to);

    int chmod(String path, long mode);

    int truncate(String path, long size);

    int utimensat(int directory, String path, long[] times, int flags);

    int setxattr(String path, String name, Pointer value, long size, int flags);

    int getxattr(String path, String name, Pointer value, long size);

    int listxattr(String path, Pointer names, long size);
  }

  /** The same, by way of read_buf and write_buf. */
  public static final class Vectors extends JnrMirror {
    Vectors(String root) {
      super(root);
    }

    @Override
    public int read_buf(String path, Pointer result, long size, long offset, FuseFileInfo info) {
      return super.read_buf(path, result, size, offset, info);
    }

    @Override
    public int write_buf(String path, FuseBufvec data, long offset, FuseFileInfo info) {
      return super.write_buf(path, data, offset, info);
    }
  }

  private static final Libc LIBC = LibraryLoader.create(Libc.class).load("c");
  private static final int NO_FOLLOW = 0x100;

  private final String root;

  JnrMirror(String root) {
    this.root = root;
  }

  public static void main(String[] arguments) {
    JnrMirror mirror =
        arguments[2].equals("vectors") ? new Vectors(arguments[0]) : new JnrMirror(arguments[0]);
    mirror.mount(
        Path.of(arguments[1]),
        true,
        false,
        new String[] {"-o", "big_writes,use_ino,attr_timeout=0", "-oumask=027"});
  }

  private static int result(long value) {
    return value < 0 ? -Runtime.getRuntime(LIBC).getLastError() : (int) value;
  }

  @Override
  public Pointer init(Pointer connection) {
    System.out.println("init");
    return null;
  }

  @Override
  public void destroy(Pointer fromInit) {
    System.out.println("destroy");
  }

  @Override
  public int getattr(String path, FileStat stat) {
    int result = result(LIBC.fstatat(-1, root + path, Struct.getMemory(stat), NO_FOLLOW));
    stat.st_gid.set(getContext().uid.get() + 7);
    return result;
  }

  @Override
  public int access(String path, int mask) {
    return path.endsWith("denied") ? -ErrorCodes.EACCES() : 0;
  }

  /** Three names a call. */
  @Override
  public int readdir(
      String path, Pointer listing, FuseFillDir filler, long offset, FuseFileInfo info) {
    List<String> names =
        Stream.concat(Stream.of(".", ".."), Stream.of(new File(root + path).list()).sorted())
            .toList();
    for (int i = (int) offset; i < Math.min(names.size(), offset + 3); i++) {
      filler.apply(listing, names.get(i), null, i + 1L);
    }
    return 0;
  }

  @Override
  public int open(String path, FuseFileInfo info) {
    return create(path, 0, info);
  }

  @Override
  public int create(String path, long mode, FuseFileInfo info) {
    int file = result(LIBC.open(root + path, info.flags.get(), mode));
    info.fh.set(file);
    return Math.min(file, 0);
  }

  @Override
  public int read(String path, Pointer into, long size, long offset, FuseFileInfo info) {
    int file = result(LIBC.open(root + path, 0, 0));
    int count = file < 0 ? file : result(LIBC.pread(file, into, size, offset));
    LIBC.close(file);
    return count;
  }

  @Override
  public int write(String path, Pointer data, long size, long offset, FuseFileInfo info) {
    return size > 128 * 1024
        ? -ErrorCodes.E2BIG()
        : result(LIBC.pwrite(info.fh.intValue(), data, size, offset));
  }

  @Override
  public int flush(String path, FuseFileInfo info) {
    return path.endsWith("full") ? -ErrorCodes.ENOSPC() : 0;
  }

  @Override
  public int release(String path, FuseFileInfo info) {
    return result(LIBC.close(info.fh.intValue()));
  }

  @Override
  public int readlink(String path, Pointer target, long size) {
    int length = result(LIBC.readlink(root + path, target, size - 1));
    target.putByte(Math.max(length, 0), (byte) 0);
    return Math.min(length, 0);
  }

  @Override
  public int mkdir(String path, long mode) {
    return result(LIBC.mkdir(root + path, mode));
  }

  @Override
  public int mknod(String path, long mode, long device) {
    return result(LIBC.mknod(root + path, mode, device));
  }

  @Override
  public int unlink(String path) {
    return result(LIBC.remove(root + path));
  }

  @Override
  public int rmdir(String path) {
    return result(LIBC.remove(root + path));
  }

  @Override
  public int symlink(String target, String path) {
    return result(LIBC.symlink(target, root + path));
  }

  @Override
  public int rename(String from, String to) {
    return result(LIBC.rename(root + from, root + to));
  }

  @Override
  public int chmod(String path, long mode) {
    System.out.println("chmod " + path + " " + Long.toOctalString(mode));
    return result(LIBC.chmod(root + path, mode));
  }

  @Override
  public int chown(String path, long uid, long gid) {
    System.out.println("chown " + path + " " + uid + " " + gid);
    return 0;
  }

  @Override
  public int truncate(String path, long size) {
    return result(LIBC.truncate(root + path, size));
  }

  @Override
  public int utimens(String path, Timespec[] times) {
    long[] both = {
      times[0].tv_sec.get(),
      times[0].tv_nsec.longValue(),
      times[1].tv_sec.get(),
      times[1].tv_nsec.longValue()
    };
    return result(LIBC.utimensat(-1, root + path, both, NO_FOLLOW));
  }

  @Override
  public int setxattr(String path, String name, Pointer value, long size, int flags) {
    return result(LIBC.setxattr(root + path, name, value, size, flags));
  }

  @Override
  public int getxattr(String path, String name, Pointer value, long size) {
    return result(LIBC.getxattr(root + path, name, value, size));
  }

  @Override
  public int listxattr(String path, Pointer names, long size) {
    return result(LIBC.listxattr(root + path, names, size));
  }

  @Override
  public int statfs(String path, Statvfs space) {
    space.f_bsize.set(512);
    space.f_frsize.set(512);
    space.f_blocks.set(800);
    space.f_bavail.set(80);
    return 0;
  }
}
