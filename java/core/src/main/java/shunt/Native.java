package shunt;

import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;

/** The native library, {@code shunt-jni}, which the jar carries. */
final class Native {
  private static final String LIBRARY_PROPERTY = "shunt.library";

  private static boolean loaded;

  private Native() {}

  static synchronized void load() throws IOException {
    if (loaded) {
      return;
    }
    String given = System.getProperty(LIBRARY_PROPERTY);
    try {
      if (given != null) {
        System.load(Path.of(given).toAbsolutePath().toString());
      } else {
        loadFromJar();
      }
    } catch (UnsatisfiedLinkError e) {
      throw new IOException(
          "cannot load Shunt's native library (if java.io.tmpdir is mounted noexec, choose another,"
              + " or set "
              + LIBRARY_PROPERTY
              + "): "
              + e.getMessage(),
          e);
    }
    loaded = true;
  }

  private static void loadFromJar() throws IOException {
    String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
    try (InputStream library =
        Native.class.getResourceAsStream("native/" + platform + "/libshunt_jni.so")) {
      if (library == null) {
        throw new IOException("this build of Shunt has no native library for " + platform);
      }
      // Only its owner can enter a temporary directory, so nobody can swap the file.
      Path directory = Files.createTempDirectory("shunt");
      Path file = directory.resolve("libshunt_jni.so");
      try {
        Files.copy(library, file, StandardCopyOption.REPLACE_EXISTING);
        System.load(file.toAbsolutePath().toString());
      } finally {
        Files.deleteIfExists(file);
        Files.delete(directory);
      }
    }
  }

  /** Returns the mount's id. The methods that take one do nothing once it is unmounted. */
  static native long mount(
      Bridge bridge,
      byte[] mountPoint,
      byte[] options,
      boolean kernelChecksPermissions,
      boolean onlyComputes)
      throws IOException;

  static native void unmount(long id) throws IOException;

  /** Takes effect at once, even within a call, and waits for no other. */
  static native void invalidateAttributes(long id, long node);

  static native void invalidateContents(long id, long node);

  static native void invalidateName(long id, long directory, byte[] name);

  /** A line for each kind of request: its name, a space, and its count. */
  static native String requests(long id);

  /** A direct buffer over memory that the library has lent to the current call. */
  static native ByteBuffer view(long address, int length);
}
