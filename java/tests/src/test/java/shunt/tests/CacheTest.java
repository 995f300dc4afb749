package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import shunt.Handle;
import shunt.Mount;
import shunt.MountOptions;
import shunt.OpenFlags;
import shunt.memory.MemoryFileSystem;
import shunt.nio.NioFileSystem;

/** What reaches Java, and what the kernel answers by itself. */
class CacheTest {
  private static final String PATIENT = "attr_timeout=100,entry_timeout=100";

  @RegisterExtension final Workbench bench = new Workbench();

  private final FlatFiles files = new FlatFiles();

  private static Map<String, Long> requestsOf(Mount mount, Callable<?> action) throws Exception {
    Map<String, Long> before = mount.requests();
    action.call();
    Map<String, Long> sent = new TreeMap<>(mount.requests());
    sent.replaceAll((name, count) -> count - before.getOrDefault(name, 0L));
    sent.values().removeIf(count -> count == 0);
    return sent;
  }

  private static String read(Mount mount, String name) throws IOException {
    return Files.readString(mount.mountPoint().resolve(name));
  }

  @Test
  void anImmutableFileCostsTwoRequestsColdAndNoneWarm() throws Exception {
    files.texts.put("/g", "world");
    Mount mount = bench.mount(files, MountOptions.IMMUTABLE.toString());
    read(mount, "f"); // the kernel learns that it need not open or flush
    assertEquals(Map.of("lookup", 1L, "read", 1L), requestsOf(mount, () -> read(mount, "g")));
    assertEquals(Map.of(), requestsOf(mount, () -> read(mount, "g")));
    assertEquals("world", read(mount, "g"));
  }

  @Test
  void aListingSavesTheLookups() throws Exception {
    IntStream.range(0, 500).forEach(i -> files.texts.put("/" + i, "x".repeat(i)));
    Mount mount = bench.mount(files, "cache=exclusive");
    String sum = "print(sum(os.stat(name).st_size for name in os.listdir()))";
    assertEquals("124755", python(mount.mountPoint(), sum));
    Map<String, Long> requests = mount.requests();
    assertTrue(
        requests.getOrDefault("lookup", 0L) + requests.getOrDefault("getattr", 0L) < 50,
        requests.toString());
  }

  @Test
  void aSmallFileIsWrittenWithoutFlushOrXattrRequests() throws Exception {
    Mount mount = bench.mount(MemoryFileSystem.lengthsOnly(), "direct_io,cache=exclusive");
    Map<String, Long> sent =
        requestsOf(mount, () -> Files.writeString(mount.mountPoint().resolve("f"), "x"));
    sent.remove("release"); // it may still be on its way
    assertEquals(Map.of("create", 1L, "lookup", 1L, "write", 1L), sent);
  }

  @Test
  void withoutACacheChangesShowAtOnce() throws IOException {
    Mount mount = bench.mount(files, "cache=none");
    assertEquals("hello", read(mount, "f"));
    assertFalse(Files.exists(mount.mountPoint().resolve("g")));
    files.texts.putAll(Map.of("/f", "hello again", "/g", "new"));
    assertEquals("hello again new", read(mount, "f") + " " + read(mount, "g"));
  }

  @Test
  void theDefaultCacheNoticesChangesWithinASecond() throws Exception {
    Mount mount = bench.mount(files, "");
    assertEquals("hello", read(mount, "f"));
    files.texts.put("/f", "HELLO"); // the same size, and no modification time
    assertEquals("HELLO", read(mount, "f"));
    files.texts.put("/f", "hello again");
    Thread.sleep(1000);
    assertEquals("hello again", read(mount, "f"));
  }

  @Test
  void theDefaultCacheKeepsTheBytesOfAnOldFile() throws Exception {
    Path lower = bench.directory();
    sh(lower, "echo old > f; touch -d yesterday f");
    Mount mount = bench.mount(NioFileSystem.of(lower), "");
    read(mount, "f");
    assertNull(requestsOf(mount, () -> read(mount, "f")).get("read"));
    sh(lower, "echo new > f; sleep 1");
    assertEquals("new\n", read(mount, "f"));
  }

  /** To the mount, a file that has the inode number of a deleted one looks like this too. */
  @ParameterizedTest
  @ValueSource(strings = {"os.write(1, os.read(f, 99))", "os.sendfile(1, f, 0, 99)"})
  void anOpenGetsAllOfAFileThatHasBeenRewritten(String copy) throws IOException {
    Path lower = Files.writeString(bench.directory().resolve("f"), "short");
    Path mount = bench.path(NioFileSystem.of(lower.getParent()), PATIENT);
    assertEquals(5, Files.size(mount.resolve("f")));
    Files.writeString(lower, "longer than before");
    assertEquals("longer than before", python(mount, "f = os.open('f', os.O_RDONLY); " + copy));
  }

  @Test
  void anOpenGetsAllOfAFileThatChangesAtEveryAttempt() throws IOException {
    FlatFiles busy =
        new FlatFiles() {
          @Override
          public Handle open(String path, OpenFlags flags) throws IOException {
            texts.merge(path, "!", String::concat);
            return super.open(path, flags);
          }
        };
    String text = read(bench.mount(busy, PATIENT), "f");
    assertEquals(busy.texts.get("/f"), text);
  }

  @Test
  void anOpenKeepsNoPagesOfAFileThatHasBeenRewrittenToTheSameSize() throws IOException {
    Path lower = bench.directory();
    String program =
        """
        def store(byte):
            with open("%s/f", "wb") as f: f.write(byte * 4000000)
        store(b"a"); os.utime("%<s/f", (86400, 86400)); os.read(os.open("f", os.O_RDONLY), 1)
        store(b"b"); print(bytes(set(os.read(os.open("f", os.O_RDONLY), 4000000))))
        """;
    assertEquals(
        "b'b'", python(bench.path(NioFileSystem.of(lower), PATIENT), program.formatted(lower)));
  }

  /** Unlike a read, sendfile does not ask for the attributes first. */
  @Test
  void anAppendIsNotCachedInThePlaceOfOneBehindTheMount() throws IOException {
    Path lower = Files.writeString(bench.directory().resolve("f"), "1");
    String program =
        """
        appender = os.open("f", os.O_WRONLY | os.O_APPEND); f = os.open("f", os.O_RDONLY); os.read(f, 1)
        with open("%s", "a") as other: other.write("2")
        os.write(appender, b"3"); os.sendfile(1, f, 0, 2)
        """;
    assertEquals(
        "12",
        python(bench.path(NioFileSystem.of(lower.getParent()), PATIENT), program.formatted(lower)));
  }

  @ParameterizedTest
  @ValueSource(strings = {"cache=exclusive", "ro,cache=exclusive"})
  void invalidationShowsChangedCreatedAndDeletedFiles(String options) throws IOException {
    files.texts.put("/gone", "");
    Mount mount = bench.mount(files, options);
    String look = "echo $(ls) $(cat f new gone 2>/dev/null)";
    assertEquals("f gone hello", sh(mount.mountPoint(), look));
    files.texts.putAll(Map.of("/f", "changed ", "/new", "created"));
    files.texts.remove("/gone");
    assertEquals("f gone", sh(mount.mountPoint(), "echo $(ls) $(cat new 2>/dev/null)"));
    List.of("/f", "/new", "/gone").forEach(mount::invalidate);
    assertEquals("f new changed created", sh(mount.mountPoint(), look));
  }

  @Test
  void aCallMayInvalidateItsOwnFile() throws Exception {
    AtomicReference<Mount> mount = new AtomicReference<>();
    AtomicInteger reads = new AtomicInteger();
    mount.set(
        bench.mount(
            FlatFiles.servedBy(
                (into, offset) -> {
                  into.putZeros(5);
                  if (reads.incrementAndGet() == 1) {
                    mount.get().invalidate("/f");
                  }
                }),
            "cache=exclusive"));
    bench.await(() -> read(mount.get(), "f").length() == 5 && reads.get() > 1);
  }

  @Test
  void aListingInProgressDoesNotBringBackOldAttributesOrNames() throws IOException {
    Path mount = bench.path(MemoryFileSystem.create(), "cache=exclusive");
    assertEquals(
        "{1}\n0",
        python(
            mount,
            """
            names = [f"{i:0200}" for i in range(1500)]
            for name in names: open(name, "w").close()
            listing = os.scandir(); next(listing)
            for name in names: os.truncate(name, 1)
            list(listing)
            print({os.stat(name).st_size for name in names})
            listing = os.scandir(); next(listing)
            for name in names: os.unlink(name)
            list(listing)
            print(sum(map(os.path.exists, names)))
            """));
  }
}
