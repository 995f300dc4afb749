package ru.serce.jnrfuse.struct;

import jnr.ffi.BaseStruct;
import jnr.ffi.Runtime;

/** {@code struct statvfs}. */
public class Statvfs extends BaseStruct {
  public static final int ST_RDONLY = 1;
  public static final int ST_NOSUID = 2;
  public static final int ST_NODEV = 4;
  public static final int ST_NOEXEC = 8;
  public static final int ST_SYNCHRONOUS = 16;
  public static final int ST_MANDLOCK = 64;
  public static final int ST_WRITE = 128;
  public static final int ST_APPEND = 256;
  public static final int ST_IMMUTABLE = 512;
  public static final int ST_NOATIME = 1024;
  public static final int ST_NODIRATIME = 2048;
  public static final int ST_RELATIME = 4096;

  public final NumberField f_bsize = new UnsignedLong();
  public final NumberField f_frsize = new UnsignedLong();
  public final fsblkcnt64_t f_blocks = new fsblkcnt64_t();
  public final fsblkcnt64_t f_bfree = new fsblkcnt64_t();
  public final fsblkcnt64_t f_bavail = new fsblkcnt64_t();
  public final fsfilcnt64_t f_files = new fsfilcnt64_t();
  public final fsfilcnt64_t f_ffree = new fsfilcnt64_t();
  public final fsfilcnt64_t f_favail = new fsfilcnt64_t();
  public final NumberField f_fsid = new UnsignedLong();

  /** Only 32-bit systems have it. */
  public final Signed32 f_unused = null;

  public final NumberField f_flag = new UnsignedLong();
  public final NumberField f_namemax = new UnsignedLong();
  public final Signed32[] __f_spare = array(new Signed32[6]);

  public Statvfs(Runtime runtime) {
    super(runtime);
  }

  /** A view of existing memory. */
  public static Statvfs of(jnr.ffi.Pointer memory) {
    Statvfs view = new Statvfs(Runtime.getSystemRuntime());
    view.useMemory(memory);
    return view;
  }
}
