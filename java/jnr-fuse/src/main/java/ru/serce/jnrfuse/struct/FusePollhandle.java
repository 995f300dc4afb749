package ru.serce.jnrfuse.struct;

import jnr.ffi.BaseStruct;
import jnr.ffi.Runtime;

/** libfuse's {@code struct fuse_pollhandle}. */
public class FusePollhandle extends BaseStruct {

  public final Unsigned64 kh = new Unsigned64();
  public final Pointer ch = new Pointer();
  public final Pointer f = new Pointer();

  protected FusePollhandle(Runtime runtime) {
    super(runtime);
  }

  /** A view of existing memory. */
  public static FusePollhandle of(jnr.ffi.Pointer memory) {
    FusePollhandle view = new FusePollhandle(Runtime.getSystemRuntime());
    view.useMemory(memory);
    return view;
  }
}
