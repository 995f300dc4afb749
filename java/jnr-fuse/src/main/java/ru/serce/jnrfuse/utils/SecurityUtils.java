package ru.serce.jnrfuse.utils;

/** Asks what this JVM permits. */
public final class SecurityUtils {
  private SecurityUtils() {}

  /** Whether a shutdown hook can be added. */
  public static boolean canHandleShutdownHooks() {
    try {
      Runtime.getRuntime().removeShutdownHook(new Thread(() -> {}));
      return true;
    } catch (SecurityException | IllegalStateException e) {
      return false;
    }
  }
}
