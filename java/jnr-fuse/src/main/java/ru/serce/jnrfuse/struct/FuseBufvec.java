package ru.serce.jnrfuse.struct;

import jnr.ffi.BaseStruct;
import jnr.ffi.Runtime;
import ru.serce.jnrfuse.flags.FuseBufFlags;

/** A vector of {@link FuseBuf}s, of which {@link #buf} is the first. */
public class FuseBufvec extends BaseStruct {

  public final size_t count = new size_t();
  public final size_t idx = new size_t();
  public final size_t off = new size_t();
  public final FuseBuf buf = inner(new FuseBuf(getRuntime()));

  public FuseBufvec(Runtime runtime) {
    super(runtime);
  }

  /** A view of existing memory. */
  public static FuseBufvec of(jnr.ffi.Pointer memory) {
    FuseBufvec view = new FuseBufvec(Runtime.getSystemRuntime());
    view.useMemory(memory);
    return view;
  }

  /** Makes it a vector of one buffer in memory, whose address is still to be set. */
  public static void init(FuseBufvec vector, long size) {
    vector.count.set(1);
    vector.idx.set(0);
    vector.off.set(0);
    vector.buf.size.set(size);
    vector.buf.flags.set(FuseBufFlags.NULL_VALUE);
    vector.buf.mem.set(0);
    vector.buf.fd.set(-1);
    vector.buf.pos.set(0);
  }
}
