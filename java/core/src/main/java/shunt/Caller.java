package shunt;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;

/**
 * Who made the call that this thread is serving.
 *
 * @param pid the calling thread's id; 0 when the kernel acts by itself, as when it writes back a
 *     mapping, or when the caller is in another PID namespace
 */
public record Caller(int uid, int gid, int pid) {
  /**
   * The current caller.
   *
   * @throws IllegalStateException if this thread is not serving a call
   */
  public static Caller current() {
    return Call.current().caller();
  }

  /** Whether this thread is serving a call. */
  public static boolean isPresent() {
    return Call.serving() != null;
  }

  /** The same as {@code current().pid()}, for reads and writes that should make no garbage. */
  public static int currentPid() {
    return Call.current().pid();
  }

  /** This process, whose user and group {@link Attributes#MOUNTER} stands for. */
  public static Caller mounter() {
    try {
      String status = Files.readString(Path.of("/proc/self/status"), ISO_8859_1);
      return new Caller(
          effective(status, "\nUid:"),
          effective(status, "\nGid:"),
          (int) ProcessHandle.current().pid());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static int effective(String status, String label) {
    return Integer.parseUnsignedInt(status.substring(status.indexOf(label)).split("\t", 4)[2]);
  }
}
