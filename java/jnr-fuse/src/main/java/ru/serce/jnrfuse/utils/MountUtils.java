package ru.serce.jnrfuse.utils;

import java.io.IOException;
import java.nio.file.Path;
import ru.serce.jnrfuse.FuseException;

/** Unmounts by path. */
public class MountUtils {
  /** Detaches whatever FUSE file system is mounted there, if any. */
  public static void umount(Path mountPoint) {
    try {
      new ProcessBuilder(
              "fusermount3", "-u", "-z", "-q", "--", mountPoint.toAbsolutePath().toString())
          .start()
          .onExit()
          .join();
    } catch (IOException e) {
      throw new FuseException("cannot unmount " + mountPoint, e);
    }
  }
}
