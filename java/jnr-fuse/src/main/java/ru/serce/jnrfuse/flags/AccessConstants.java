package ru.serce.jnrfuse.flags;

/** The mask of {@code access}. */
public final class AccessConstants {
  public static final int R_OK = 4;
  public static final int W_OK = 2;
  public static final int X_OK = 1;
  public static final int F_OK = 0;

  private AccessConstants() {}
}
