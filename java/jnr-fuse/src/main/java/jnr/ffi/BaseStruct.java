package jnr.ffi;

/** A struct with the field types that jnr-ffi lacks. Compiled programs know it by this name. */
public abstract class BaseStruct extends Struct {
  protected BaseStruct(Runtime runtime) {
    super(runtime);
  }

  /** A number of blocks. */
  public final class fsblkcnt64_t extends Unsigned64 {
    public fsblkcnt64_t() {}

    public fsblkcnt64_t(Offset offset) {
      super(offset);
    }
  }

  /** A number of files. */
  public final class fsfilcnt64_t extends Unsigned64 {
    public fsfilcnt64_t() {}

    public fsfilcnt64_t(Offset offset) {
      super(offset);
    }
  }

  /** An offset in a file. */
  public class __off64_t extends Signed64 {}

  /** Seconds since 1970. */
  public class __time_t extends SignedLong {}
}
