package ru.serce.jnrfuse.flags;

/** The parts of an {@code ioctl} command. */
public final class IoctlFlags {
  public static final int _IOC_NONE = 0;
  public static final int _IOC_WRITE = 1;
  public static final int _IOC_READ = 2;
  public static final int _IOC_NRBITS = 8;
  public static final int _IOC_TYPEBITS = 8;
  public static final int _IOC_SIZEBITS = 14;
  public static final int _IOC_NRSHIFT = 0;

  private IoctlFlags() {}

  public static int _IOC_TYPESHIFT() {
    return _IOC_NRSHIFT + _IOC_NRBITS;
  }

  public static int _IOC_SIZESHIFT() {
    return _IOC_TYPESHIFT() + _IOC_TYPEBITS;
  }

  public static int _IOC_SIZEMASK() {
    return (1 << _IOC_SIZEBITS) - 1;
  }

  public static int _IOC_SIZE(int command) {
    return (command >> _IOC_SIZESHIFT()) & _IOC_SIZEMASK();
  }
}
