package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import shunt.Mount;
import shunt.nio.NioFileSystem;
import shunt.tests.Workbench.Daemon;

/** When changes reach a zip file. */
class ZipTest {
  @RegisterExtension final Workbench bench = new Workbench();

  private Path home;

  @BeforeEach
  void makeArchive() throws IOException {
    home = bench.directory();
    python(
        home,
        """
        import zipfile
        with zipfile.ZipFile("my files.zip", "w") as z: z.writestr("in/old", "one"); z.writestr("in/gone", "")
        os.chmod("my files.zip", 0o640)
        """);
  }

  private String saved() {
    return python(
        home,
        """
        import zipfile
        z = zipfile.ZipFile("my files.zip")
        print(*(f"{name}={z.read(name).decode()}" for name in sorted(z.namelist()) if name[-1] != "/"))
        """);
  }

  private Daemon mount() throws Exception {
    return bench.cli("jar:file:" + home + "/my%20files.zip!/in", "");
  }

  /** Puts one tree, with an entry for each directory, in the archive and in a plain directory. */
  private Path archiveWithTwin() {
    python(
        home,
        """
        import zipfile
        with zipfile.ZipFile("my files.zip", "w") as z:
            for name in "in/ in/a/ in/a/f in/a/g in/a/b/ in/a/b/f in/a/b/c/ in/c/ in/c/a/ in/c/a/g".split():
                if name[-1] == "/": os.mkdir(name, 0o750)
                else:
                    with open(name, "w") as f: f.write(name)
                    os.chmod(name, 0o640)
                z.write(name)
        """);
    return home.resolve("in");
  }

  private static String tree(Path top) {
    return sh(top, "find . -mindepth 1 -printf '%p %y %m\\n' | sort; grep -r '' . | sort");
  }

  /** Stops the daemon, and returns a new mount of what it has saved. */
  private Path remount(Daemon daemon) throws Exception {
    daemon.terminate();
    assertEquals("", daemon.log());
    return mount().mountPoint();
  }

  @Test
  void allIsSavedOnSigterm() throws Exception {
    Daemon daemon = mount();
    sh(daemon.mountPoint(), "printf two >> old; mkdir d; mv old d; mv d e; rm gone");
    daemon.terminate();
    assertEquals("in/e/old=onetwo", saved());
    assertEquals("my files.zip 640", sh(home, "ls -A | xargs -d '\\n' stat -c '%n %a'"));
    assertEquals("", daemon.log());
  }

  @Test
  void sigkillLosesNothingThatFsyncReturnedFor() throws Exception {
    Daemon daemon = mount();
    python(
        daemon.mountPoint(),
        """
        f = os.open("new", os.O_CREAT | os.O_WRONLY, 0o600)
        for part in b"a", b"b": os.write(f, part); os.fsync(f)
        os.close(f); os.utime("new", (86400 * 9999,) * 2)
        os.unlink("gone"); os.mkdir("gone"); os.rename("old", "gone/moved"); os.fsync(os.open(".", 0))
        os.kill(%d, 9)
        """
            .formatted(daemon.process().pid()));
    daemon.process().waitFor();
    assertEquals("in/gone/moved=one in/new=ab", saved());
    assertEquals("600 863913600", sh(mount().mountPoint(), "stat -c '%a %Y' new"));
  }

  @Test
  void aClosedFileIsSavedWithoutFsyncToo() throws Exception {
    sh(mount().mountPoint(), "printf x > new");
    bench.await(() -> saved().equals("in/gone= in/new=x in/old=one"));
  }

  @Test
  void fsyncSavesAZipFileSystemOfTheCallersOwn() throws IOException {
    try (FileSystem zip = FileSystems.newFileSystem(home.resolve("my files.zip"));
        Mount mount = bench.mount(NioFileSystem.of(zip.getPath("/in")), "")) {
      assertEquals("one", sh(mount.mountPoint(), "printf x > new; sync new; cat old"));
      assertEquals("in/gone= in/new=x in/old=one", saved());
      sh(mount.mountPoint(), "rm gone");
    }
    assertEquals("in/new=x in/old=one", saved());
  }

  @Test
  void theRestOfTheArchiveSurvivesAChange() throws Exception {
    Workbench.requireRoot();
    python(
        home,
        """
        import zipfile
        with open("my files.zip", "wb") as f:
            f.write(b"#!/bin/launcher\\n")
            with zipfile.ZipFile(f, "w") as z:
                z.comment = b"remark"
                for name in "in/link", "in/moved", "in/replaced":
                    link = zipfile.ZipInfo(name); link.external_attr = 0o120777 << 16; z.writestr(link, "x")
        os.chown("my files.zip", 123, 456)
        """);
    Daemon daemon = mount();
    sh(daemon.mountPoint(), "mv moved new; sync .; printf y > f; mv f replaced");
    daemon.terminate();
    assertEquals("in/link=x in/new=x in/replaced=y", saved());
    assertEquals(
        "123 456 0o100640 b'#!/bin/launcher\\nPK' b'remark' ['in/link', 'in/new']",
        python(
            home,
            """
            import zipfile
            f = open("my files.zip", "rb"); s = os.stat(f.name); start = f.read(18); z = zipfile.ZipFile(f)
            links = sorted(e.filename for e in z.infolist() if e.external_attr >> 28 == 0o12)
            print(s.st_uid, s.st_gid, oct(s.st_mode), start, z.comment, links)
            """));
  }

  @Test
  void aZip64ArchiveKeepsItsCommentAndWithALauncherIsReadOnly() throws Exception {
    String make =
        """
        import zipfile
        with open("my files.zip", "wb") as f:
            f.write(b"%s")
            with zipfile.ZipFile(f, "w") as z:
                z.comment = b"remark"
                for i in range(66000): z.writestr(f"in/{i}", "")
        """;
    python(home, make.formatted(""));
    Daemon daemon = mount();
    sh(daemon.mountPoint(), "printf x > new");
    daemon.terminate();
    assertEquals(
        "b'remark' b'x'",
        python(
            home,
            "import zipfile; z = zipfile.ZipFile('my files.zip'); print(z.comment,"
                + " z.read('in/new'))"));
    python(home, make.formatted("launcher"));
    daemon = mount();
    assertEquals("EROFS", python(daemon.mountPoint(), "attempt(os.mkdir, 'd')"));
    assertTrue(daemon.log().contains("would lose its launcher"), daemon.log());
  }

  @Test
  void aDamagedEntryIsEioAndALargeOneNeedNotFitTheHeap() throws Exception {
    python(
        home,
        """
        import zipfile
        with zipfile.ZipFile("my files.zip", "a") as z:
            z.writestr("in/damaged", "GOOD"); z.writestr("in/large", bytes(80 << 20), zipfile.ZIP_DEFLATED)
        with open("my files.zip", "r+b") as f: f.seek(f.read().index(b"GOOD")); f.write(b"EVIL")
        """);
    Path mount =
        bench
            .cli(
                List.of(Workbench.JAVA.toString(), "-Xmx64m"),
                "jar:" + home + "/my files.zip!/in",
                "")
            .mountPoint();
    assertEquals(
        "EIO\n83886080",
        python(mount, "attempt(open('damaged').read); print(len(open('large', 'rb').read()))"));
    assertEquals(
        "EIO\nEIO\nEIO\nEIO\nnew",
        python(
            mount,
            """
            attempt(os.rename, 'damaged', 'moved'); attempt(os.chmod, 'damaged', 0o600)
            attempt(os.truncate, 'damaged', 2); attempt(os.write, os.open('damaged', os.O_RDWR), b'x')
            with open('damaged', 'w') as f: f.write('new')
            print(open('damaged').read())
            """));
  }

  @Test
  void changesThatCannotBeSavedAreKept() throws Exception {
    Daemon daemon = mount();
    sh(home, "rm 'my files.zip'");
    sh(daemon.mountPoint(), "printf x > new");
    daemon.terminate();
    assertTrue(daemon.log().contains("the changes are kept in "), daemon.log());
    sh(home, "cp ../shunt-zip*/archive.zip 'my files.zip'");
    assertEquals("in/gone= in/new=x in/old=one", saved());
  }

  @Test
  void deletedAndReplacedFilesTakeNoScratchSpace() throws Exception {
    sh(mount().mountPoint(), "for f in a b; do seq 1000 > $f; done; printf x > c; rm a; mv c b");
    assertEquals("x", sh(home, "cat ../shunt-zip*/zipfstmp*"));
  }

  @Test
  void aDirectoryWithoutAnEntryCanBeRenamed() throws Exception {
    Daemon daemon = bench.cli("jar:" + home + "/my files.zip", "");
    assertEquals(
        "EOPNOTSUPP\nNone\nNone",
        python(
            daemon.mountPoint(),
            "attempt(os.chmod, 'in', 0o700); attempt(os.rename, 'in', 'out'); attempt(os.chmod,"
                + " 'out', 0o700)"));
    daemon.terminate();
    assertEquals("out/gone= out/old=one", saved());
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "touch a; chmod 700 a/b; rmdir a 2>/dev/null && exit 1; echo 2 > a/f; rm a/b/f",
        "chmod 700 a a/b; mv a b; mkdir a",
        "chmod 700 a; rm -r a; mkdir a",
        "chmod 700 a/b/c; mv -T c a/b/c",
        "mv a b; mv b a",
        "echo 2 > a/b/f; touch . a a/b a/b/c",
        "mkdir d; echo 1 > d/f; sync .; echo 2 > d/f; chmod 700 d"
      })
  void aChangedDirectoryKeepsWhatIsInIt(String script) throws Exception {
    Path twin = archiveWithTwin();
    Daemon daemon = mount();
    sh(twin, script);
    sh(daemon.mountPoint(), script + "; sync .");
    assertEquals(tree(twin), tree(daemon.mountPoint()));
    assertEquals(tree(twin), tree(remount(daemon)));
  }

  @Test
  void modesAndTimesOutlastARenameAndASave() throws Exception {
    archiveWithTwin();
    Daemon daemon = mount();
    sh(daemon.mountPoint(), "touch -d @863913600 a a/f c; chmod 700 a c; mv a b");
    String stat = "stat -c '%a %Y' b b/f c";
    String expected = "700 863913600\n640 863913600\n700 863913600";
    assertEquals(expected, sh(daemon.mountPoint(), stat));
    assertEquals(expected, sh(remount(daemon), stat));
  }

  @Test
  void aDirectorysModeIsAmongTheChangesThatAreKept() throws Exception {
    Path twin = archiveWithTwin();
    Daemon daemon = mount();
    sh(home, "rm 'my files.zip'");
    sh(twin, "chmod 700 a a/b");
    sh(daemon.mountPoint(), "chmod 700 a a/b");
    daemon.terminate();
    sh(home, "cp ../shunt-zip*/archive.zip 'my files.zip'");
    assertEquals(tree(twin), tree(mount().mountPoint()));
  }

  @Test
  void aZipFileSystemOfTheCallersOwnRefusesAModeThatWouldHideFiles() throws Exception {
    Path twin = archiveWithTwin();
    String script = "chmod 700 a/b/c; mkdir d; echo 1 > d/f; chmod 700 d; sync .";
    sh(twin, script);
    try (FileSystem zip =
            FileSystems.newFileSystem(
                home.resolve("my files.zip"), Map.of("enablePosixFileAttributes", true));
        Mount mount = bench.mount(NioFileSystem.of(zip.getPath("/in")), "")) {
      assertEquals(
          "EOPNOTSUPP\nEOPNOTSUPP",
          python(mount.mountPoint(), "attempt(os.chmod, 'a', 0o700); attempt(os.utime, 'a')"));
      sh(mount.mountPoint(), script);
      assertEquals(tree(twin), tree(mount.mountPoint()));
    }
    assertEquals(tree(twin), tree(mount().mountPoint()));
  }

  @ParameterizedTest
  @ValueSource(strings = {"rm in/*", "rm -r in; mkdir in", "mv in b; mv b in; chmod 700 in"})
  void aDirectoryWithoutAnEntryGetsOneWhenItNeedsOne(String script) throws Exception {
    String uri = "jar:" + home + "/my files.zip";
    Daemon daemon = bench.cli(uri, "");
    sh(daemon.mountPoint(), script);
    String expected = tree(daemon.mountPoint());
    daemon.terminate();
    assertEquals(expected, tree(bench.cli(uri, "").mountPoint()));
  }

  @Test
  void randomChangesAndSavesMatchAPlainDirectory() throws Exception {
    Path twin = archiveWithTwin();
    String play =
        """
        import random, shutil
        r = random.Random(%d)
        def write(path):
            with open(path, "a") as f: f.write(f"{r.random()}\\n")
        for step in range(60):
            tree = sorted(os.walk("."))
            names = sorted(f"{top}/{name}" for top, dirs, files in tree for name in dirs + files)
            new = r.choice(tree)[0] + "/" + r.choice("abcfg")
            old = r.choice(names or [new])
            attempt(*r.choice([
                (os.mkdir, new), (os.mkdir, new), (write, new), (write, old), (os.rename, old, new),
                (os.rename, old, new), (os.chmod, old, 0o700 | r.randrange(64)), (os.utime, old),
                (os.rmdir, old), (r.choice([os.unlink, os.unlink, shutil.rmtree]), old),
                (os.fsync, os.open(".", 0))]))
        """;
    for (int seed = 0; seed < 8; seed++) {
      Daemon daemon = mount();
      assertEquals(tree(twin), tree(daemon.mountPoint()), "saved before seed " + seed);
      assertEquals(
          python(twin, play.formatted(seed)), python(daemon.mountPoint(), play.formatted(seed)));
      assertEquals(tree(twin), tree(daemon.mountPoint()), "seed " + seed);
      daemon.terminate();
      assertEquals("", daemon.log());
    }
    assertEquals(tree(twin), tree(mount().mountPoint()));
  }
}
