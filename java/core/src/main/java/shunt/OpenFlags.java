package shunt;

/**
 * How a program opens a file.
 *
 * @param bits the flags of {@code open(2)}
 */
public record OpenFlags(int bits) {
  private static final int ACCESS_MODE = 03;
  private static final int WRITE_ONLY = 01;
  private static final int EXCLUSIVE = 0200;
  private static final int TRUNCATE = 01000;
  private static final int APPEND = 02000;

  /** For reading only. */
  public static final OpenFlags READ = new OpenFlags(0);

  /** For writing only. */
  public static final OpenFlags WRITE = new OpenFlags(WRITE_ONLY);

  /** Whether the program may read. */
  public boolean reads() {
    return (bits & ACCESS_MODE) != WRITE_ONLY;
  }

  /** Whether the program may write. */
  public boolean writes() {
    return (bits & ACCESS_MODE) != 0;
  }

  /** {@code O_APPEND}. */
  public boolean appends() {
    return (bits & APPEND) != 0;
  }

  /** {@code O_TRUNC}, which only {@link PathFileSystem#create} is told of. */
  public boolean truncates() {
    return (bits & TRUNCATE) != 0;
  }

  /** {@code O_EXCL}. */
  public boolean exclusive() {
    return (bits & EXCLUSIVE) != 0;
  }
}
