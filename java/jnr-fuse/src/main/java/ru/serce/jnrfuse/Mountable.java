package ru.serce.jnrfuse;

import java.nio.file.Path;

/** Something that can be mounted. */
public interface Mountable {
  /**
   * Mounts, and returns once the mount answers or, if {@code blocking}, once it is unmounted.
   *
   * @param debug logs each operation
   * @param arguments as for libfuse, such as {@code "-o", "allow_other"}
   */
  void mount(Path mountPoint, boolean blocking, boolean debug, String[] arguments);

  default void mount(Path mountPoint, boolean blocking, boolean debug) {
    mount(mountPoint, blocking, debug, new String[0]);
  }

  default void mount(Path mountPoint, boolean blocking) {
    mount(mountPoint, blocking, false);
  }

  default void mount(Path mountPoint) {
    mount(mountPoint, false);
  }

  /** Unmounts, if mounted. */
  void umount();
}
