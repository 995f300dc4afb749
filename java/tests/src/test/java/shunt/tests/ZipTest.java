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
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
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
}
