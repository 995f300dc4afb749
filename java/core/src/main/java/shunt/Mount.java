package shunt;

import java.io.Closeable;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.nio.file.FileSystems;
import java.nio.file.Path;
import java.util.Collections;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;

/** A mounted file system. It is unmounted by {@link #close}, or when the JVM shuts down. */
public final class Mount implements Closeable {
  private static final Set<Mount> LIVE = ConcurrentHashMap.newKeySet();

  static {
    Runtime.getRuntime()
        .addShutdownHook(new Thread(() -> LIVE.forEach(Mount::closeOrLog), "shunt-unmount"));
  }

  private final PathFileSystem fileSystem;
  private final Bridge bridge;
  private final Path mountPoint;
  private final long id;

  private Mount(PathFileSystem fileSystem, Bridge bridge, Path mountPoint, long id) {
    this.fileSystem = fileSystem;
    this.bridge = bridge;
    this.mountPoint = mountPoint;
    this.id = id;
  }

  /** Mounts with {@link MountOptions#DEFAULT}. */
  public static Mount mount(PathFileSystem fileSystem, Path mountPoint) throws IOException {
    return mount(fileSystem, mountPoint, MountOptions.DEFAULT);
  }

  /** Mounts on a directory, and returns once the mount answers. */
  public static Mount mount(PathFileSystem fileSystem, Path mountPoint, MountOptions options)
      throws IOException {
    Objects.requireNonNull(fileSystem, "fileSystem");
    if (!mountPoint.getFileSystem().equals(FileSystems.getDefault())) {
      throw new IllegalArgumentException(mountPoint.toUri() + " is not a local directory");
    }
    Native.load();
    Bridge bridge = new Bridge(fileSystem, options);
    Path absolute = mountPoint.toAbsolutePath();
    long id =
        Native.mount(
            bridge,
            Names.encode(Names.of(absolute)),
            Names.encode(options.toString()),
            !fileSystem.checksPermissions(),
            fileSystem.onlyComputes());
    bridge.mountId = id;
    Mount mount = new Mount(fileSystem, bridge, absolute, id);
    LIVE.add(mount);
    try {
      fileSystem.mounted(options);
    } catch (RuntimeException e) {
      try (mount) {
        throw e;
      }
    }
    return mount;
  }

  /** Where the file system is mounted. */
  public Path mountPoint() {
    return mountPoint;
  }

  /**
   * Makes the kernel forget what it has cached of a path that has been changed, created or deleted
   * behind the mount: its attributes and contents, its name, and its directory's listing.
   *
   * <p>From within a call, this takes effect when the call ends. From elsewhere it waits for the
   * calls that use the path, so do not hold a lock that they need.
   */
  public void invalidate(String path) {
    if (!path.startsWith("/")) {
      throw new IllegalArgumentException("\"" + Names.printable(path) + "\" does not start with /");
    }
    String normal = path.replaceAll("/+$", "");
    fileSystem.invalidate(normal.isEmpty() ? "/" : normal);
    Node node = bridge.nodes.find(normal);
    if (node != null) {
      node.touch();
      Native.invalidateContents(id, node.number);
    }
    // The nearest directory that the kernel knows may remember the next name as missing.
    for (int end = normal.length(); end > 0; ) {
      int slash = normal.lastIndexOf('/', end - 1);
      Node directory = bridge.nodes.find(normal.substring(0, slash));
      if (directory != null) {
        directory.touch();
        Native.invalidateName(id, directory.number, Names.encode(normal.substring(slash + 1, end)));
        Native.invalidateContents(id, directory.number);
        return;
      }
      end = slash;
    }
  }

  /**
   * How many requests the kernel has sent so far, by name: {@code lookup}, {@code read} and so on.
   */
  public Map<String, Long> requests() {
    Map<String, Long> counts = new TreeMap<>();
    Native.requests(id)
        .lines()
        .map(line -> line.split(" ", 2))
        .forEach(pair -> counts.put(pair[0], Long.parseLong(pair[1])));
    return Collections.unmodifiableMap(counts);
  }

  /** Waits until the file system is unmounted, whoever does it. */
  public void await() throws InterruptedException {
    bridge.unmounted.await();
  }

  /**
   * Unmounts, and returns when all calls have ended and all handles are closed. Programs that still
   * use the mount get errors. Closing again does nothing.
   */
  @Override
  public void close() throws IOException {
    if (Call.serving() == bridge) {
      // This call is among those to wait for.
      new Thread(this::closeOrLog, "shunt-unmount").start();
      return;
    }
    synchronized (this) {
      Native.unmount(id);
      LIVE.remove(this);
    }
  }

  private void closeOrLog() {
    try {
      close();
    } catch (IOException e) {
      Bridge.LOG.log(Level.ERROR, "cannot unmount " + mountPoint, e);
    }
  }
}
