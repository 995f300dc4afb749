package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import shunt.tests.Workbench.Daemon;

/**
 * What holds on an append-only store, tried on a real cluster. Files are written through one mount,
 * and checked through another that caches nothing and runs on $SECOND_JAVA_HOME, if that is set.
 */
@Tag("cluster")
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class StoreContract {
  final Workbench bench = new Workbench();

  private final AtomicInteger directories = new AtomicInteger();
  private Process cluster;
  private String uri;
  Daemon writer;
  private Daemon checker;
  Path here;
  Path elsewhere;

  abstract String name();

  /** What goes before {@code java} to reach the cluster. */
  abstract List<String> prefix(Process cluster);

  abstract String settings();

  @BeforeAll
  void startCluster() throws Exception {
    bench.start();
    Path home = bench.directory();
    cluster =
        new ProcessBuilder(
                "../clusters/" + name() + "/start", home.toString(), Workbench.QUICK_START)
            .redirectErrorStream(true)
            .start();
    uri = cluster.inputReader().readLine();
    assertTrue(
        uri != null && uri.startsWith(name() + "://"),
        () -> uri + sh(home, "tail -40 cluster.log"));
    bench.windWatchdog();
    writer = mount(Workbench.JAVA, "");
    String second = System.getenv("SECOND_JAVA_HOME");
    checker = mount(second == null ? Workbench.JAVA : Path.of(second, "bin/java"), "cache=none");
  }

  Daemon mount(Path java, String options) throws Exception {
    return bench.cli(
        Stream.concat(prefix(cluster).stream(), Stream.of(java.toString())).toList(),
        uri,
        settings() + "," + options);
  }

  @AfterAll
  void stopCluster() throws Exception {
    try {
      if (checker != null) {
        writer.terminate();
        checker.terminate();
      }
    } finally {
      if (cluster != null) {
        cluster.destroyForcibly().waitFor();
      }
      bench.finish();
    }
  }

  @BeforeEach
  void makeDirectory() throws IOException {
    bench.windWatchdog();
    String name = "test" + directories.incrementAndGet();
    here = Files.createDirectory(writer.mountPoint().resolve(name));
    elsewhere = checker.mountPoint().resolve(name);
  }

  @Test
  void aLargeFileComesBackWhole() throws IOException {
    byte[] bytes = new byte[20_000_000];
    new Random(1).nextBytes(bytes);
    Files.write(here.resolve("f"), bytes);
    assertArrayEquals(bytes, Files.readAllBytes(elsewhere.resolve("f")));
    try (FileChannel file = FileChannel.open(elsewhere.resolve("f"))) {
      for (int offset : new int[] {19_999_990, 5, 8_388_600}) {
        ByteBuffer part = ByteBuffer.allocate(10);
        file.read(part, offset);
        assertArrayEquals(Arrays.copyOfRange(bytes, offset, offset + 10), part.array());
      }
    }
  }

  /** With the peers it is not: they complete a file at RELEASE, which close does not wait for. */
  @Test
  void aFileIsReadableEverywhereAsSoonAsCloseReturns() throws IOException {
    for (int i = 0; i < 20; i++) {
      String text = "x".repeat(i * 1000);
      Files.writeString(here.resolve("f" + i), text);
      assertEquals(text, Files.readString((i % 2 == 0 ? elsewhere : here).resolve("f" + i)));
    }
  }

  @Test
  void writesThatArriveOutOfOrderArePutInOrder() {
    python(
        here,
        """
        import random
        f = os.open("f", os.O_CREAT | os.O_WRONLY)
        for i in random.Random(1).sample(range(200), 200): os.pwrite(f, bytes([i]) * 5000, i * 5000)
        os.close(f)
        """);
    assertEquals(
        "True",
        python(
            elsewhere,
            "print(open('f', 'rb').read() == b''.join(bytes([i]) * 5000 for i in range(200)))"));
  }

  @Test
  void aGapIsZerosAndAWriteBeyondTheWindowIsRefused() {
    assertEquals(
        "EOPNOTSUPP\n1\nNone",
        python(
            here,
            "f = os.open('f', os.O_CREAT | os.O_WRONLY); attempt(os.pwrite, f, b'x', 1 << 25);"
                + " attempt(os.pwrite, f, b'x', 2); os.ftruncate(f, 4); attempt(os.close, f)"));
    assertEquals("b'\\x00\\x00x\\x00'", python(elsewhere, "print(open('f', 'rb').read())"));
  }

  /** Alluxio's own daemon appends the bytes instead. */
  @Test
  void anOverwriteIsRefusedAndChangesNothing() throws IOException {
    assertEquals(
        "EOPNOTSUPP\n".repeat(4) + "b'hello..!'".replace(".", "\\x00"),
        python(
            here,
            """
            f = os.open("f", os.O_CREAT | os.O_WRONLY); os.write(f, b"hello"); os.pwrite(f, b"!", 7)
            attempt(os.pwrite, f, b"J", 0); attempt(os.pwrite, f, b"??", 6); os.close(f)
            f = os.open("f", os.O_RDWR); attempt(os.write, f, b"J"); attempt(os.ftruncate, f, 2)
            print(os.pread(f, 99, 0))
            """));
    assertEquals("hello\0\0!", Files.readString(elsewhere.resolve("f")));
    assertTrue(writer.log().contains("cannot overwrite the bytes at offset 0"), writer.log());
  }

  @Test
  void everydayCommandsBehaveAsInAPlainDirectory() throws IOException {
    String script =
        """
        echo one > a; echo two >> a; echo old > b; echo new > b; touch empty; echo 😀 > '😀 %20 x'
        { echo parent; /bin/echo child; echo parent; cat c; } > c 2>&1 || :
        mkdir -p d/e; cp a d/e/a; mv d g; echo replaced > h; mv b h; sed -i s/one/1/ a
        exec 3> moving; echo before >&3; mv moving g/moved; echo after >&3; exec 3>&-
        rmdir g || :; mkdir i; mv -T i g || :; rmdir i; cat missing || :
        (umask 0; echo > open; mkdir wide); chmod 600 h; touch -d @86400 h; cp -p h kept
        tar -cf t.tar g; mkdir out; tar -xf t.tar -C out; rm t.tar; rm -r g
        """;
    String listing =
        "find . -mindepth 1 -printf '%p %y %m\\n"
            + "' | sort; find . -type f -print0 | sort -z | xargs -0 md5sum";
    Path plain = bench.directory();
    assertEquals(sh(plain, script), sh(here, script));
    assertEquals(sh(plain, listing), sh(here, listing));
    assertEquals(sh(plain, listing), sh(elsewhere, listing));
  }

  @Test
  void aFileCanBeReadWhileItIsWritten() {
    assertEquals(
        "3 b'one'\nb'two'",
        python(
            here,
            """
            writer = os.open("f", os.O_CREAT | os.O_WRONLY); reader = os.open("f", os.O_RDONLY | os.O_DIRECT)
            os.write(writer, b"one"); print(os.stat("f").st_size, os.read(reader, 9))
            os.write(writer, b"two"); os.fsync(writer); print(os.read(reader, 9))
            """));
  }

  @Test
  void aNameThatIsNotUtf8IsRefused() {
    assertEquals("EILSEQ\n[]", python(here, "attempt(os.mkdir, b'\\xff'); print(os.listdir())"));
  }

  @Test
  void closeReportsThatTheFileCouldNotBeStored() throws IOException {
    try (FileChannel file =
        FileChannel.open(here.resolve("f"), StandardOpenOption.CREATE, StandardOpenOption.WRITE)) {
      file.write(ByteBuffer.allocate(10));
      Files.delete(elsewhere.resolve("f"));
      assertThrows(IOException.class, file::close);
    }
  }

  @Test
  void anImmutableMountGivesTheSameBytes() throws Exception {
    sh(here, "for i in $(seq 5); do seq ${i}0000 > $i; done; touch empty");
    Daemon daemon = mount(Workbench.JAVA, "ro,cache=exclusive");
    Path immutable = daemon.mountPoint().resolve(here.getFileName());
    assertEquals(sh(here, "md5sum *"), sh(immutable, "md5sum *"));
    daemon.terminate();
  }

  @Test
  void sigtermStoresWhatAnOpenFileHasAccepted() throws Exception {
    Daemon daemon = mount(Workbench.JAVA, "");
    Path file = daemon.mountPoint().resolve(here.getFileName()).resolve("f");
    Process user =
        new ProcessBuilder(
                "python3",
                "-c",
                "import sys; f = open(sys.argv[1], 'wb', 0); f.write(b'accepted');"
                    + " print(flush=True); input()",
                file.toString())
            .start();
    assertEquals('\n', user.getInputStream().read());
    daemon.terminate();
    user.destroy();
    assertEquals("accepted", Files.readString(elsewhere.resolve("f")));
  }
}
