package ru.serce.jnrfuse.struct;

import jnr.ffi.BaseStruct;
import jnr.ffi.Runtime;

/** {@code struct timespec}. */
public class Timespec extends BaseStruct {

  public final time_t tv_sec = new time_t();
  public final NumberField tv_nsec = new SignedLong();

  protected Timespec(Runtime runtime) {
    super(runtime);
  }

  /** A view of existing memory. */
  public static Timespec of(jnr.ffi.Pointer memory) {
    Timespec view = new Timespec(Runtime.getSystemRuntime());
    view.useMemory(memory);
    return view;
  }
}
