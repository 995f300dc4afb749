package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.isMounted;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import shunt.Buffer;
import shunt.Errno;
import shunt.Handle;
import shunt.Mount;
import shunt.MountOptions;
import shunt.OpenFlags;
import shunt.PathFileSystem;

/** Mounting and unmounting. */
class LifecycleTest {
  @RegisterExtension final Workbench bench = new Workbench();

  private final AtomicInteger open = new AtomicInteger();

  private final class Counting extends FlatFiles {
    @Override
    public Handle open(String path, OpenFlags flags) throws IOException {
      Handle file = super.open(path, flags);
      open.incrementAndGet();
      return new Handle() {
        @Override
        public void read(Buffer into, long offset) throws IOException {
          file.read(into, offset);
        }

        @Override
        public void close() {
          open.decrementAndGet();
        }
      };
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "ro,cache=exclusive"})
  void closingEndsAMountThatIsInUseAndClosesItsHandles(String options) throws IOException {
    Workbench.requireRoot();
    Mount mount = bench.mount(new Counting(), options);
    try (FileChannel file = FileChannel.open(mount.mountPoint().resolve("f"))) {
      assertEquals(2, file.read(ByteBuffer.allocate(2)));
      mount.close();
      assertFalse(isMounted(mount.mountPoint()));
      assertEquals(0, open.get());
    } catch (IOException closing) {
      assertEquals(Errno.ENOTCONN.description(), closing.getMessage());
    }
    mount.close();
    mount.invalidate("/f");
  }

  @Test
  void awaitReturnsWhenSomeoneElseUnmounts() throws Exception {
    Mount mount = bench.mount(new FlatFiles(), "");
    sh(Path.of("/"), "fusermount3 -u " + mount.mountPoint());
    mount.await();
    assertFalse(isMounted(mount.mountPoint()));
  }

  @Test
  void aCallMayCloseItsOwnMount() throws Exception {
    AtomicReference<Mount> mount = new AtomicReference<>();
    mount.set(bench.mount(FlatFiles.servedBy((into, offset) -> mount.get().close()), "direct_io"));
    Workbench.run(mount.get().mountPoint(), "cat f");
    mount.get().await();
    bench.await(() -> !isMounted(mount.get().mountPoint()));
  }

  @Test
  void aFailureToMountNamesItsCause() throws IOException {
    Path missing = bench.directory().resolve("missing");
    String message =
        assertThrows(IOException.class, () -> Mount.mount(new FlatFiles(), missing)).getMessage();
    assertTrue(message.contains(missing + ": No such file"), message);
    for (String option : List.of("frobnicate", "attr_timeout=-1")) {
      message =
          assertThrows(IOException.class, () -> bench.mount(new FlatFiles(), option)).getMessage();
      assertTrue(message.contains(option), message);
    }
    assertThrows(IllegalArgumentException.class, () -> MountOptions.parse("cache=always"));
  }

  @Test
  void aThousandMountsLeakNothing() throws Exception {
    Path mountPoint = bench.directory();
    List<WeakReference<PathFileSystem>> served = new ArrayList<>();
    long threads = 0;
    long descriptors = 0;
    long memory = 0;
    for (int i = -50; i < 1000; i++) {
      if (i == 0) {
        threads = count("/proc/self/task");
        descriptors = count("/proc/self/fd");
        memory = nativeKibibytes();
      }
      PathFileSystem fileSystem = new Counting();
      served.add(new WeakReference<>(fileSystem));
      // Few workers keep this quick; each one leaks as well as any other.
      try (Mount mount =
          Mount.mount(
              fileSystem, mountPoint, MountOptions.parse(i % 100 == 0 ? "" : "workers=4"))) {
        assertEquals("hello", Files.readString(mount.mountPoint().resolve("f")));
      }
    }
    assertFalse(isMounted(mountPoint));
    assertEquals(0, open.get());
    // The JVM starts a few threads, and opens a few files, when it likes.
    assertTrue(count("/proc/self/task") < threads + 10, "threads");
    assertTrue(count("/proc/self/fd") < descriptors + 10, "descriptors");
    bench.await(
        () -> {
          System.gc();
          return served.stream().allMatch(reference -> reference.refersTo(null));
        });
    long grown = nativeKibibytes() - memory;
    assertTrue(grown < 40 * 1024, grown + " KiB more, where one frame a mount would be 72000");
  }

  private static long count(String directory) throws IOException {
    try (Stream<Path> entries = Files.list(Path.of(directory))) {
      return entries.count();
    }
  }

  /** The Java heap is touched at start-up, so what grows is outside it. */
  private static long nativeKibibytes() throws IOException {
    return Long.parseLong(
        Files.readString(Path.of("/proc/self/status"))
            .replaceFirst("(?s).*RssAnon:\\s*(\\d+).*", "$1"));
  }
}
