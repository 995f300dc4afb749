package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Path;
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
}
