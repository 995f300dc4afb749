package shunt;

import java.io.IOException;

/**
 * Fails the current call with a given error number; see {@link Errno#exception()}.
 *
 * <p>It is an answer rather than a fault, so it is not logged and carries no stack trace.
 */
public final class ErrnoException extends IOException {
  private static final long serialVersionUID = 1L;

  /** The kernel rejects a reply with a larger number, and leaves its caller waiting. */
  private static final int LARGEST = 511;

  private final int number;

  /** For the numbers that {@link Errno} does not name. */
  public ErrnoException(int number, String message) {
    super(message);
    if (number < 1 || number > LARGEST) {
      throw new IllegalArgumentException(number + " is not an error number");
    }
    this.number = number;
  }

  /** The value that the calling program finds in {@code errno}. */
  public int number() {
    return number;
  }

  /** Whether this is that error. */
  public boolean is(Errno errno) {
    return number == errno.number();
  }

  @Override
  public synchronized Throwable fillInStackTrace() {
    return this;
  }
}
