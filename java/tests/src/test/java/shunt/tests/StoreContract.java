package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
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
 * What holds on every store, tried on a real server. Files are written through one mount, and
 * checked through another that caches nothing and runs on $SECOND_JAVA_HOME, if that is set.
 *
 * <p>A test tagged "slow", itself or by its class, runs only by name, unless it is tagged "smoke".
 */
@Tag("cluster")
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class StoreContract {
  final Workbench bench = new Workbench();

  private final AtomicInteger directories = new AtomicInteger();
  Cluster cluster;
  Daemon writer;
  private Daemon checker;
  Path here;
  Path elsewhere;

  abstract Cluster start(Path home) throws IOException;

  String uri() {
    return cluster.address();
  }

  /** What goes before {@code java} to reach the cluster. */
  List<String> prefix() {
    return List.of();
  }

  abstract String settings();

  @BeforeAll
  void startCluster() throws Exception {
    bench.start();
    cluster = start(bench.directory());
    bench.windWatchdog();
    writer = mount(Workbench.JAVA, "");
    checker = mount(Workbench.NEWEST_JAVA, "cache=none");
  }

  Daemon mount(Path java, String options) throws Exception {
    return bench.cli(
        Stream.concat(prefix().stream(), Stream.of(java.toString())).toList(),
        uri(),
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
        cluster.close();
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
  @Tag("smoke")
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
  void aGapIsZerosAndOneLargerThanTheDiskIsRefused() {
    assertEquals(
        "ENOSPC\n1\nNone",
        python(
            here,
            "f = os.open('f', os.O_CREAT | os.O_WRONLY); attempt(os.pwrite, f, b'x', 1 << 55);"
                + " attempt(os.pwrite, f, b'x', 2); os.ftruncate(f, 4); attempt(os.close, f)"));
    assertEquals("b'\\x00\\x00x\\x00'", python(elsewhere, "print(open('f', 'rb').read())"));
  }

  @Test
  void randomOperationsGiveWhatAPlainDirectoryGives() throws IOException {
    String program =
        """
        import hashlib, random
        r = random.Random(3); seen = hashlib.md5(); files = []
        for step in range(150):
            name, other = r.sample("abc", 2); offset = r.choice([0, 7, 5000, 1100000]) + r.randrange(3)
            f = r.choice(files) if files else None
            match r.randrange(12) if len(files) > 1 else 0:
                case 0 | 1: files.append(os.open(name, os.O_CREAT | os.O_RDWR | r.choice([0, 0, os.O_APPEND, os.O_TRUNC])))
                case 2 | 3 | 4: os.pwrite(f, r.randbytes(r.choice([1, 70000])), offset)
                case 5: os.ftruncate(f, offset)
                case 6: os.fsync(f)
                case 7: files.remove(f); os.close(f)
                case 8 if os.path.exists(name): r.choice([os.unlink, lambda name: os.rename(name, other)])(name)
                case _:
                    os.posix_fadvise(f, 0, 0, os.POSIX_FADV_DONTNEED)
                    seen.update(os.pread(f, 200000, offset) + b"%d" % os.fstat(f).st_size)
        print(seen.hexdigest())
        """;
    Path plain = bench.directory();
    assertEquals(python(plain, program), python(here, program));
    assertEquals(sh(plain, "md5sum *; ls -A"), sh(elsewhere, "md5sum *; ls -A"));
  }

  @Test
  @Tag("smoke")
  void programsThatSeekBackWork() {
    Workbench.require(
        Workbench.run(here, "/usr/bin/python3 -c 'import h5py'").status() == 0, "python3-h5py");
    String python = "/usr/bin/python3 - <<'END'\nimport h5py, numpy, sqlite3, zipfile\n%s\nEND";
    sh(
        here,
        python.formatted(
            """
            numpy.savez("a.npz", large=numpy.arange(1200000), small=numpy.ones(3))
            with zipfile.ZipFile("a.npz", "a") as z: z.writestr("note", "added")
            with h5py.File("b.h5", "w") as h: h["x"] = numpy.arange(1000)
            with h5py.File("b.h5", "r+") as h: h["x"][0] = 500
            for mode in "delete", "wal":
                db = sqlite3.connect(mode + ".db"); db.execute("pragma journal_mode = " + mode)
                db.executescript("create table t(x); insert into t values (1), (2); update t set x = x * 10")
                db.close()
            """));
    assertEquals(
        "719999400000 3.0 b'added' 500000 [(30,), (30,)]",
        sh(
            elsewhere,
            python.formatted(
                """
                a = numpy.load("a.npz")
                sums = [sqlite3.connect(f"file:{n}.db?immutable=1", uri=True).execute("select sum(x) from t").fetchone() for n in ("delete", "wal")]
                print(a["large"].sum(), a["small"].sum(), a["note"], h5py.File("b.h5")["x"][:].sum(), sums)
                """)));
  }

  @Test
  @Tag("smoke")
  void othersSeeTheOldFileUntilFsyncOrClose() {
    assertEquals(
        "b'old'\nb'old'\nb'New'\nb'New'\nb'NEw'",
        python(
            here,
            """
            def look(): print(open("%s/f", "rb").read(3))
            with open("f", "w") as f: f.write("old")
            f = os.open("f", os.O_WRONLY | os.O_TRUNC); os.write(f, b"new" + bytes(9000000)); look()
            os.pwrite(f, b"N", 0); os.system("true"); look(); os.fsync(f); look()
            os.pwrite(f, b"E", 1); look(); os.close(f); look()
            """
                .formatted(elsewhere)));
  }

  @Test
  void aReaderNeverGetsPartsOfTwoFiles() {
    assertEquals(
        "b'bb' 9\nTrue\nESTALE",
        python(
            elsewhere,
            """
            import time
            def store(byte, size):
                with open("%s/f", "wb") as f: f.write(byte * size)
            store(b"a", 5000000); reader = os.open("f", os.O_RDONLY); os.read(reader, 10)
            store(b"b", 9); print(open("f", "rb").read(2), os.stat("f").st_size)
            try: print(os.pread(reader, 2, 4000000) == b"aa")
            except OSError as error: print(error.errno == errno.ESTALE)
            time.sleep(1.1)
            while True:
                try: assert os.pread(reader, 2, 0) == b"aa"
                except OSError: break
            attempt(os.pread, reader, 2, 0)
            """
                .formatted(here)));
  }

  @Test
  void anOpenRightAfterAnotherClientsChangeGetsAWholeFile() {
    assertEquals(
        "True",
        python(
            here,
            """
            def store(text):
                with open("%s/f", "w") as f: f.write(text)
            store("first"); whole = True
            for before, text in ("first", "x" * 2000000), ("x" * 2000000, "short"), ("short", "longer again"):
                os.stat("f"); store(text); whole &= open("f").read() in (before, text)
            print(whole)
            """
                .formatted(elsewhere)));
  }

  @Test
  @Tag("smoke")
  void tailFollowsWhatAnotherClientAppends() throws Exception {
    sh(elsewhere, "echo one > log");
    Path output = bench.directory().resolve("output");
    Process tail =
        new ProcessBuilder("tail", "-f", "-s0.1", here + "/log")
            .redirectErrorStream(true)
            .redirectOutput(output.toFile())
            .start();
    try {
      bench.await(() -> Files.size(output) >= 4);
      sh(elsewhere, "echo two >> log");
      bench.await(() -> Files.size(output) >= 8);
      assertEquals("one\ntwo\n", Files.readString(output));
    } finally {
      tail.destroyForcibly().waitFor();
    }
  }

  @Test
  @Tag("smoke")
  void aFollowerGetsAnAppendOnlyWhereItStays() {
    assertEquals(
        "True [b'mine', b'start', b'theirs']",
        python(
            here,
            """
            import time
            with open("f", "w") as f: f.write("start ")
            follower = open("f", "rb", 0); appender = open("f", "ab", 0)
            appender.write(b"mine "); seen = follower.read()
            with open("%s/f", "a") as f: f.write("theirs ")
            appender.close(); final = open("%<s/f", "rb").read()
            while len(seen) < len(final): time.sleep(0.05); seen += follower.read()
            print(seen == final, sorted(seen.split()))
            """
                .formatted(elsewhere)));
  }

  @Test
  @Tag("smoke")
  void anotherClientsChangeIsNotLostToAnAppendOrAnEdit() {
    assertEquals(
        "123\nESTALE\nother",
        python(
            here,
            """
            def other(mode, text):
                with open("%s/f", mode) as f: f.write(text)
            with open("f", "w") as f: f.write("1")
            f = os.open("f", os.O_WRONLY | os.O_APPEND); os.write(f, b"3"); other("a", "2"); os.close(f)
            print(open("%<s/f").read())
            f = os.open("f", os.O_WRONLY); os.write(f, b"X"); other("w", "other"); attempt(os.close, f)
            print(open("%<s/f").read())
            """
                .formatted(elsewhere)));
  }

  @Test
  @Tag("smoke")
  void timesAreKeptSoRsyncCopiesOnlyOnce() throws IOException {
    Path source = bench.directory();
    sh(source, "mkdir d; echo x > d/f; chmod 640 d/f; touch -d @86400.5 d/f d");
    sh(here, "rsync -a " + source + "/d .");
    assertEquals("", sh(elsewhere, "rsync -ai " + source + "/d ."));
    assertEquals("86400.500", sh(elsewhere, "chmod 600 d/f; mv d/f f; stat -c %.3Y f"));
    assertEquals("newer", sh(elsewhere, "echo y >> f; [ f -nt " + source + "/d/f ] && echo newer"));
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
    Files.createFile(here.resolve("f"));
    try (FileChannel file = FileChannel.open(here.resolve("f"), StandardOpenOption.WRITE)) {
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

  @Test
  void anotherClientsEditOfAnEmptyFileIsNotLost() {
    assertEquals(
        "ESTALE\ntheirs",
        python(
            here,
            """
            open("f", "w").close(); f = os.open("f", os.O_RDWR); os.write(f, b"mine")
            with open("%s/f", "r+") as other: other.write("theirs")
            attempt(os.close, f); print(open("%<s/f").read())
            """
                .formatted(elsewhere)));
  }

  @Test
  @Tag("smoke")
  void anEditorFindsTheEndThatAnotherClientHasMade() throws Exception {
    Daemon daemon = mount(Workbench.JAVA, "attr_timeout=100,entry_timeout=100");
    assertEquals(
        "grown 123\nfilled 23\nlisted 123\nmoved 123\novertaken 1223",
        python(
            daemon.mountPoint().resolve(here.getFileName()),
            """
            def store(name, text):
                with open(name, "w") as f: f.write(text)
                os.stat(name)
            def other(name):
                with open("%s/" + name, "a") as f: f.write("2")
            def edit(name):
                with open(name, "r+b", 0) as f: f.seek(0, os.SEEK_END); f.write(b"3")
                print(name, open("%<s/" + name).read())
            store("grown", "1"); other("grown"); edit("grown")
            store("filled", ""); other("filled"); edit("filled")
            store("listed", "1"); other("listed"); os.listdir(); edit("listed")
            store("f", "1"); other("f"); os.rename("f", "moved"); edit("moved")
            store("overtaken", "1")
            with open("overtaken", "ab", 0) as f: f.write(b"2"); os.stat("overtaken"); other("overtaken")
            edit("overtaken")
            """
                .formatted(elsewhere)));
    daemon.terminate();
  }

  @Test
  void aFileThatIsBeingRewrittenIsListedAndNothingElse() {
    String script =
        """
        echo 0 > f
        (for i in $(seq 20); do echo $i > f; printf x 1<> f; done) &
        while kill -0 $! 2> /dev/null; do ls -A | xargs; done | sort -u
        wait $!
        """;
    assertEquals("f", sh(here, script));
  }

  @Test
  void appendsFromTwoMountsAtOnceAreAllKept() {
    String script =
        """
        touch f
        lines() { for i in $(seq $1 $2); do echo $i >> $3/f; done; }
        lines 1 20 . & lines 21 40 %s; wait $!
        sort -n %<s/f | diff - <(seq 40)
        ls -A %<s | diff - <(echo f)
        """;
    assertEquals("", sh(here, script.formatted(elsewhere)));
  }

  /** A directory for {@code stage_dir=}, on a disk of its own. */
  Path smallStage(String size) throws IOException {
    Workbench.requireRoot();
    Path stage = bench.directory();
    sh(stage, "mount -t tmpfs -o size=" + size + " none .");
    return stage;
  }
}
