package ru.serce.jnrfuse.struct;

import jnr.ffi.Runtime;
import jnr.ffi.Struct;

/** {@code struct stat}, laid out as the C library has it, so that {@code lstat} can fill it. */
public class FileStat extends Struct {
  public static final int S_IFIFO = 0010000;
  public static final int S_IFCHR = 0020000;
  public static final int S_IFDIR = 0040000;
  public static final int S_IFBLK = 0060000;
  public static final int S_IFREG = 0100000;
  public static final int S_IFLNK = 0120000;
  public static final int S_IFSOCK = 0140000;
  public static final int S_IFMT = 0170000;
  public static final int S_ISUID = 04000;
  public static final int S_ISGID = 02000;
  public static final int S_ISVTX = 01000;
  public static final int S_IRUSR = 0400;
  public static final int S_IWUSR = 0200;
  public static final int S_IXUSR = 0100;
  public static final int S_IRGRP = 040;
  public static final int S_IWGRP = 020;
  public static final int S_IXGRP = 010;
  public static final int S_IROTH = 04;
  public static final int S_IWOTH = 02;
  public static final int S_IXOTH = 01;
  public static final int ALL_READ = 0444;
  public static final int ALL_WRITE = 0222;
  public static final int S_IXUGO = 0111;

  private static final boolean ARM = System.getProperty("os.arch").equals("aarch64");

  public final dev_t st_dev;
  public final NumberField st_ino;
  public final NumberField st_nlink;
  public final NumberField st_mode;
  public final uid_t st_uid;
  public final gid_t st_gid;
  public final dev_t st_rdev;
  public final NumberField st_size;
  public final blksize_t st_blksize;
  public final NumberField st_blocks;
  public final Timespec st_atim;
  public final Timespec st_mtim;
  public final Timespec st_ctim;
  public final Signed64 __unused4;
  public final Signed64 __unused5;
  public final Signed64 __unused6;

  // Linux has none of these three.
  public final Timespec st_birthtime = null;
  public final u_int32_t st_flags = null;
  public final u_int32_t st_gen = null;

  /** All zeros. A field takes its place in memory when it is created. */
  public FileStat(Runtime runtime) {
    super(runtime);
    st_dev = new dev_t();
    st_ino = new UnsignedLong();
    if (ARM) {
      st_mode = new Unsigned32();
      st_nlink = new Unsigned32();
    } else {
      st_nlink = new UnsignedLong();
      st_mode = new Unsigned32();
    }
    st_uid = new uid_t();
    st_gid = new gid_t();
    st_rdev = new dev_t();
    Signed64 padding = ARM ? new Signed64() : null;
    st_size = new SignedLong();
    st_blksize = new blksize_t();
    st_blocks = new SignedLong();
    st_atim = inner(new Timespec(runtime));
    st_mtim = inner(new Timespec(runtime));
    st_ctim = inner(new Timespec(runtime));
    __unused4 = new Signed64();
    __unused5 = ARM ? padding : new Signed64();
    __unused6 = ARM ? padding : new Signed64();
  }

  /** A view of existing memory. */
  public static FileStat of(jnr.ffi.Pointer memory) {
    FileStat view = new FileStat(Runtime.getSystemRuntime());
    view.useMemory(memory);
    return view;
  }

  public static boolean S_ISTYPE(int mode, int type) {
    return type == typeOf(mode);
  }

  public static boolean S_ISDIR(int mode) {
    return S_IFDIR == typeOf(mode);
  }

  public static boolean S_ISCHR(int mode) {
    return S_IFCHR == typeOf(mode);
  }

  public static boolean S_ISBLK(int mode) {
    return S_IFBLK == typeOf(mode);
  }

  public static boolean S_ISREG(int mode) {
    return S_IFREG == typeOf(mode);
  }

  public static boolean S_ISFIFO(int mode) {
    return S_IFIFO == typeOf(mode);
  }

  public static boolean S_ISLNK(int mode) {
    return S_IFLNK == typeOf(mode);
  }

  private static int typeOf(int mode) {
    return mode & S_IFMT;
  }
}
