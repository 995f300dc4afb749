package shunt.tests;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.abort;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.BeforeEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;
import shunt.Caller;
import shunt.Mount;
import shunt.MountOptions;
import shunt.PathFileSystem;

/** A test's directory, mounts and daemons. It cleans them up, and cuts mounts that hang. */
final class Workbench implements BeforeEachCallback, AfterEachCallback {
  static final Path JAVA = Path.of(System.getProperty("java.home"), "bin", "java");
  static final Path NEWEST_JAVA =
      System.getenv("SECOND_JAVA_HOME") == null
          ? JAVA
          : Path.of(System.getenv("SECOND_JAVA_HOME"), "bin", "java");
  static final Path SHUNT_JAR = Path.of("../cli/target/shunt.jar").toAbsolutePath();

  /** A test's JVM does not live long enough to repay the optimising compiler. */
  static final String QUICK_START = "-XX:TieredStopAtLevel=1";

  private static final Duration PATIENCE = Duration.ofSeconds(150);

  /** A process that serves a mount. */
  record Daemon(Process process, Path mountPoint, Path logFile) {
    String log() throws IOException {
      return new String(Files.readAllBytes(logFile), UTF_8);
    }

    /** Sends SIGTERM, and returns the exit status. */
    int terminate() throws InterruptedException {
      process.destroy();
      return process.waitFor();
    }
  }

  private final List<Mount> mounts = new CopyOnWriteArrayList<>();
  private final List<Daemon> daemons = new CopyOnWriteArrayList<>();
  private final AtomicInteger names = new AtomicInteger();
  private CompletableFuture<Void> watchdog;
  private Path root;

  /** Fails in CI, and elsewhere skips loudly. */
  static void require(boolean present, String what) {
    if (!present) {
      assertNotEquals("true", System.getenv("CI"), "this test needs " + what);
      System.err.println("SKIPPED: this test needs " + what);
      abort("needs " + what);
    }
  }

  static void requireRoot() {
    require(Caller.mounter().uid() == 0, "root");
  }

  @Override
  public void beforeEach(ExtensionContext context) throws IOException {
    start();
  }

  void start() throws IOException {
    require(Files.isWritable(Path.of("/dev/fuse")), "/dev/fuse");
    root = Files.createTempDirectory("shunt-test");
    Files.setAttribute(root, "unix:mode", 0755);
    windWatchdog();
  }

  /** Starts its time anew, for tests that share their mounts. */
  void windWatchdog() {
    assertTrue(watchdog == null || watchdog.cancel(false), "an earlier step hung");
    watchdog =
        CompletableFuture.runAsync(
            this::cutAll,
            CompletableFuture.delayedExecutor(PATIENCE.toSeconds(), TimeUnit.SECONDS));
  }

  @Override
  public void afterEach(ExtensionContext context) throws Exception {
    finish();
  }

  void finish() throws Exception {
    if (root == null) {
      return;
    }
    try {
      for (Mount mount : mounts) {
        mount.close();
      }
      for (Daemon daemon : daemons) {
        daemon.terminate();
        assertFalse(daemon.log().contains("in native method"), daemon.log());
      }
      assertTrue(watchdog.cancel(false), "the test hung");
    } finally {
      cutAll();
      sh(root.getParent(), "rm -rf --one-file-system " + root.getFileName());
    }
  }

  private void cutAll() {
    daemons.forEach(daemon -> daemon.process.destroyForcibly());
    for (String mountPoint : mountPoints()) {
      if (mountPoint.startsWith(root + "/")) {
        run(root, "umount -f -l " + mountPoint + " || fusermount3 -uz " + mountPoint);
      }
    }
  }

  private static List<String> mountPoints() {
    try {
      return Files.readAllLines(Path.of("/proc/self/mounts"), ISO_8859_1).stream()
          .map(line -> line.split(" ", 3)[1])
          .toList();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  static boolean isMounted(Path path) {
    return mountPoints().contains(path.toString());
  }

  Path directory() throws IOException {
    return Files.createDirectory(root.resolve("d" + names.incrementAndGet()));
  }

  Mount mount(PathFileSystem fileSystem, String options) throws IOException {
    Mount mount = Mount.mount(fileSystem, directory(), MountOptions.parse(options));
    mounts.add(mount);
    return mount;
  }

  Path path(PathFileSystem fileSystem, String options) throws IOException {
    return mount(fileSystem, options).mountPoint();
  }

  /** Runs shunt.jar, in the C locale. */
  Daemon cli(String uri, String options) throws Exception {
    return cli(List.of(JAVA.toString()), uri, options);
  }

  Daemon cli(List<String> java, String uri, String options) throws Exception {
    Path mountPoint = directory();
    List<String> arguments =
        List.of(
            "-Xcheck:jni",
            QUICK_START,
            "-Djava.io.tmpdir=" + root,
            "-jar",
            SHUNT_JAR.toString(),
            "mount",
            uri,
            mountPoint.toString(),
            "-o",
            options);
    return daemon(mountPoint, Stream.concat(java.stream(), arguments.stream()).toList());
  }

  /** Runs shunt.jar in an empty directory, where it is expected to end by itself. */
  Outcome command(String environment, String arguments) throws IOException {
    return run(
        directory(),
        environment + " " + JAVA + " " + QUICK_START + " -jar " + SHUNT_JAR + " " + arguments);
  }

  Daemon daemon(Path mountPoint, List<String> command) throws Exception {
    Path log = Path.of(mountPoint + ".log");
    ProcessBuilder builder =
        new ProcessBuilder(command)
            .directory(root.toFile())
            .redirectErrorStream(true)
            .redirectOutput(log.toFile());
    builder.environment().put("LC_ALL", "C");
    Daemon daemon = new Daemon(builder.start(), mountPoint, log);
    daemons.add(daemon);
    while (!isMounted(mountPoint)) {
      assertFalse(daemon.process.waitFor(20, TimeUnit.MILLISECONDS), daemon.log());
    }
    return daemon;
  }

  /** What a command printed, on both streams, and how it ended. */
  record Outcome(int status, String output) {}

  static Outcome run(Path directory, String script) {
    try {
      // The shell changes directory: the JVM would do it while one of its own threads waits.
      ProcessBuilder builder =
          new ProcessBuilder(
              "bash",
              "-c",
              "cd \"$0\" && exec bash -eu /dev/fd/3 3<&0 </dev/null",
              directory.toString());
      builder.environment().put("LC_ALL", "C");
      Process shell = builder.redirectErrorStream(true).start();
      try (var input = shell.getOutputStream()) {
        input.write(script.getBytes(UTF_8));
      }
      String output = new String(shell.getInputStream().readAllBytes(), UTF_8);
      return new Outcome(shell.onExit().join().exitValue(), output.strip());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** The output of a script that must succeed. */
  static String sh(Path directory, String script) {
    Outcome outcome = run(directory, script);
    assertEquals(0, outcome.status, outcome.output);
    return outcome.output;
  }

  /**
   * Runs Python with {@code os} imported. {@code attempt(f, ...)} prints f's result, or its errno's
   * name.
   */
  static String python(Path directory, String program) {
    return sh(
        directory,
        """
        python3 - <<'END'
        import errno, os
        def attempt(call, *arguments):
            try: print(call(*arguments))
            except OSError as error: print(errno.errorcode[error.errno].replace("ENOTSUP", "EOPNOTSUPP"))
        """
            + program
            + "\nEND\n");
  }

  /** For what the kernel does in its own time. The watchdog bounds it. */
  void await(Callable<Boolean> condition) throws Exception {
    while (!condition.call()) {
      assertFalse(watchdog.isDone(), "waited in vain");
      Thread.sleep(5);
    }
  }
}
