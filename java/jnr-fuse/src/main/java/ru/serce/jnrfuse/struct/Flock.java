package ru.serce.jnrfuse.struct;

import jnr.ffi.BaseStruct;
import jnr.ffi.Runtime;

/** {@code struct flock}. */
public class Flock extends BaseStruct {
  public static final int LOCK_SH = 1;
  public static final int LOCK_EX = 2;
  public static final int LOCK_UN = 8;
  public static final int F_RDLCK = 0;
  public static final int F_WRLCK = 1;
  public static final int F_UNLCK = 2;

  public final Signed16 l_type = new Signed16();
  public final Signed16 l_whence = new Signed16();
  public final __off64_t l_start = new __off64_t();
  public final __off64_t l_len = new __off64_t();
  public final pid_t l_pid = new pid_t();

  protected Flock(Runtime runtime) {
    super(runtime);
  }

  /** A view of existing memory. */
  public static Flock of(jnr.ffi.Pointer memory) {
    Flock view = new Flock(Runtime.getSystemRuntime());
    view.useMemory(memory);
    return view;
  }
}
