package jnr.ffi;

/** A struct with the field types that jnr-ffi lacks. Compiled programs know it by this name. */
public abstract class BaseStruct extends Struct {
  protected BaseStruct(Runtime runtime) {
    super(runtime);
  }

  /** A number of blocks. */
  public final class fsblkcnt64_t extends NumberField {
    public fsblkcnt64_t() {
      super(NativeType.ULONGLONG);
    }

    public fsblkcnt64_t(Offset offset) {
      super(NativeType.ULONGLONG, offset);
    }

    public long get() {
      return getMemory().getLongLong(offset());
    }

    @Override
    public void set(Number value) {
      getMemory().putLongLong(offset(), value.longValue());
    }

    @Override
    public int intValue() {
      return (int) get();
    }

    @Override
    public long longValue() {
      return get();
    }

    @Override
    public java.lang.String toString() {
      return Long.toUnsignedString(get());
    }
  }

  /** A number of files. */
  public final class fsfilcnt64_t extends NumberField {
    public fsfilcnt64_t() {
      super(NativeType.ULONGLONG);
    }

    public fsfilcnt64_t(Offset offset) {
      super(NativeType.ULONGLONG, offset);
    }

    public long get() {
      return getMemory().getLongLong(offset());
    }

    @Override
    public void set(Number value) {
      getMemory().putLongLong(offset(), value.longValue());
    }

    @Override
    public int intValue() {
      return (int) get();
    }

    @Override
    public long longValue() {
      return get();
    }

    @Override
    public java.lang.String toString() {
      return Long.toUnsignedString(get());
    }
  }

  /** An offset in a file. */
  public class __off64_t extends Signed64 {}

  /** Seconds since 1970. */
  public class __time_t extends SignedLong {}
}
