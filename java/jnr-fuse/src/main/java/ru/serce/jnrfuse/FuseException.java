package ru.serce.jnrfuse;

/** A failure to mount or unmount. */
public class FuseException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  public FuseException(String message) {
    super(message);
  }

  public FuseException(String message, Throwable cause) {
    super(message, cause);
  }
}
