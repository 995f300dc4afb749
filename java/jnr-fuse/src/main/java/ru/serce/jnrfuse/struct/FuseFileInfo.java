package ru.serce.jnrfuse.struct;

import jnr.ffi.NativeType;
import jnr.ffi.Runtime;
import jnr.ffi.Struct;

/**
 * libfuse 2's {@code struct fuse_file_info}. The paddings only hold the place of its bit fields.
 */
public class FuseFileInfo extends Struct {

  public final Signed32 flags = new Signed32();
  public final NumberField fh_old = new UnsignedLong();
  public final Padding direct_io = new Padding(NativeType.UCHAR, 1);
  public final Padding keep_cache = new Padding(NativeType.UCHAR, 1);
  public final Padding flush = new Padding(NativeType.UCHAR, 1);
  public final Padding nonseekable = new Padding(NativeType.UCHAR, 1);
  public final Padding flock_release = new Padding(NativeType.UCHAR, 1);
  public final Padding padding = new Padding(NativeType.UCHAR, 3);
  public final u_int64_t fh = new u_int64_t();
  public final u_int64_t lock_owner = new u_int64_t();

  protected FuseFileInfo(Runtime runtime) {
    super(runtime);
  }

  /** A view of existing memory. */
  public static FuseFileInfo of(jnr.ffi.Pointer memory) {
    FuseFileInfo view = new FuseFileInfo(Runtime.getSystemRuntime());
    view.useMemory(memory);
    return view;
  }
}
