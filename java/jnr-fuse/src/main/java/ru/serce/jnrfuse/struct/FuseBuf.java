package ru.serce.jnrfuse.struct;

import jnr.ffi.BaseStruct;
import jnr.ffi.Runtime;
import ru.serce.jnrfuse.flags.FuseBufFlags;

/** Bytes in memory, or in a file. */
public class FuseBuf extends BaseStruct {

  public final size_t size = new size_t();
  public final Enum<FuseBufFlags> flags = new Enum<>(FuseBufFlags.class);
  public final Pointer mem = new Pointer();
  public final Signed32 fd = new Signed32();
  public final off_t pos = new off_t();

  protected FuseBuf(Runtime runtime) {
    super(runtime);
  }

  /** A view of existing memory. */
  public static FuseBuf of(jnr.ffi.Pointer memory) {
    FuseBuf view = new FuseBuf(Runtime.getSystemRuntime());
    view.useMemory(memory);
    return view;
  }
}
