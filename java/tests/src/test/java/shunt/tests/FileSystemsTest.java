package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import com.google.common.jimfs.Configuration;
import com.google.common.jimfs.Jimfs;
import java.io.IOException;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import shunt.Mount;
import shunt.memory.MemoryFileSystem;
import shunt.nio.NioFileSystem;

/** What the random operations leave out: names, attributes, space and owners. */
class FileSystemsTest {
  @RegisterExtension final Workbench bench = new Workbench();

  private Path mount(String scheme, String options) throws IOException {
    return bench.path(
        scheme.equals("mem") ? MemoryFileSystem.create() : NioFileSystem.of(bench.directory()),
        options);
  }

  /** The peers turn all of these into the same few question marks. */
  @ParameterizedTest
  @ValueSource(strings = {"mem:", "file:"})
  void emojiAndNamesThatAreNotUtf8StayApart(String scheme) throws Exception {
    Path lower = bench.directory();
    Path mount =
        bench.cli(scheme + (scheme.equals("file:") ? lower : ""), "cache=none").mountPoint();
    String names =
        "names = ['😀'.encode(), '😁'.encode(), b'\\xff', b'\\xfe', b'?', b'%3F',"
            + " '\\ufffd'.encode(), b'\\xed\\xb3\\xbf', b'\\xc0\\x80']\n";
    String check =
        names
            + """
            print(sorted(os.listdir(b".")) == sorted(names),
                  all(open(name + b"/" + name, "rb").read() == name == os.readlink(name + b"/link") for name in names))
            """;
    python(
        mount,
        names
            + """
            for name in names:
                os.mkdir(name); os.symlink(name, name + b"/link")
                with open(name + b"/" + name, "wb") as file: file.write(name)
            """);
    assertEquals("True True", python(mount, check));
    assertEquals("True True", python(scheme.equals("file:") ? lower : mount, check));
  }

  @Test
  void aProviderRefusesNamesThatItWouldChange() throws IOException {
    try (FileSystem zip =
            FileSystems.newFileSystem(bench.directory().resolve("z.zip"), Map.of("create", true));
        Mount mount = bench.mount(NioFileSystem.of(zip.getPath("/")), "")) {
      assertEquals(
          "EILSEQ\nEILSEQ\nNone",
          python(
              mount.mountPoint(),
              "for name in b'\\xff', 'a\\\\b', '😀'.encode(): attempt(os.mkdir, name)"));
      assertTrue(Files.isDirectory(zip.getPath("/😀")));
    }
  }

  @Test
  void jimfsKeepsModesTimesAndLinks() throws IOException {
    try (FileSystem jimfs =
            Jimfs.newFileSystem(
                Configuration.unix().toBuilder().setAttributeViews("unix").build());
        Mount mount = bench.mount(NioFileSystem.of(jimfs.getPath("/work")), "cache=none")) {
      assertEquals(
          "640 86400\nf\nx",
          sh(
              mount.mountPoint(),
              "echo x > f; chmod 640 f; touch -d @86400 f; ln -s f l; stat -c '%a %Y' f; readlink"
                  + " l; cat l"));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"mem", "file"})
  void attributesAndDeletedFilesBehaveAsInAPlainDirectory(String scheme) throws IOException {
    String program =
        """
        f = os.open("f", os.O_CREAT | os.O_RDWR, 0o640); os.write(f, b"data")
        attempt(os.setxattr, "f", "user.a", b"1", os.XATTR_REPLACE)
        attempt(os.setxattr, "f", "user.a", b"1", os.XATTR_CREATE)
        attempt(os.setxattr, "f", "user.a", b"2", os.XATTR_CREATE)
        attempt(os.getxattr, "f", "user.a"); attempt(os.listxattr, "f")
        attempt(os.removexattr, "f", "user.a"); attempt(os.getxattr, "f", "user.a")
        os.utime("f", ns=(1, 1234567890123456789)); print(os.stat("f").st_mtime_ns, oct(os.stat("f").st_mode))
        os.posix_fallocate(f, 0, 5000)
        os.unlink("f"); os.pwrite(f, b"!", 6000)
        print(os.fstat(f).st_size, os.fstat(f).st_nlink, open(f"/proc/self/fd/{f}", "rb").read(5))
        """;
    assertEquals(python(bench.directory(), program), python(mount(scheme, "cache=none"), program));
  }

  @Test
  void anAttributeThatIsTooLongFailsAsInAPlainDirectory() throws IOException {
    String program = "open('f', 'w'); attempt(os.setxattr, 'f', 'user.a', bytes(60000))";
    assertEquals(python(bench.directory(), program), python(mount("file", ""), program));
  }

  @ParameterizedTest
  @ValueSource(strings = {"mem", "file"})
  void otherUsersOwnWhatTheyMakeAndGetNothingMore(String scheme) throws IOException {
    Workbench.requireRoot();
    String script =
        """
        mkdir -m 1777 shared; echo secret > private; chmod 600 private; echo x > setuid; chmod 6777 setuid
        setpriv --reuid 123 --regid 456 --clear-groups bash -c '
          cat private; echo x > forbidden; echo x >> setuid; echo x > shared/f; mkdir shared/d; ln -s f shared/l' || :
        stat -c '%n %a %u %g' setuid shared/*
        """;
    assertEquals(sh(bench.directory(), script), sh(mount(scheme, "allow_other"), script));
  }

  @Test
  void memorySwapsNamesAndPunchesHoles() throws IOException {
    assertEquals(
        "b'a'\n0 b'x\\x00\\x00x'",
        python(
            mount("mem", "direct_io"),
            """
            import ctypes
            libc = ctypes.CDLL(None); exchange, here, punch = 2, -100, 3
            os.mkdir("b"); open("a", "w").write("a")
            libc.renameat2(here, b"a", here, b"b", exchange); os.rmdir("a"); print(open("b", "rb").read())
            f = os.open("f", os.O_CREAT | os.O_RDWR); os.pwrite(f, b"xxxx", 1 << 40)
            print(libc.fallocate(f, punch, ctypes.c_long((1 << 40) + 1), ctypes.c_long(2)), os.pread(f, 9, 1 << 40))
            """));
  }

  @Test
  void fullMemoryIsEnospcAndDeletingFreesIt() throws Exception {
    Path mount = bench.path(MemoryFileSystem.create(1 << 20), "");
    long empty = Files.getFileStore(mount).getUsableSpace();
    assertTrue(
        Workbench.run(mount, "cat /dev/zero > big").output().endsWith("No space left on device"));
    assertTrue(Files.size(mount.resolve("big")) > 900_000);
    sh(mount, "rm big");
    bench.await(() -> Files.getFileStore(mount).getUsableSpace() == empty);
  }

  @Test
  void fchmodSparesAFileThatHasTakenTheName() throws IOException {
    Path lower = bench.directory();
    String program =
        """
        f = os.open("f", os.O_CREAT | os.O_RDWR)
        os.close(os.open("%s/new", os.O_CREAT, 0o600)); os.rename("%<s/new", "%<s/f")
        attempt(os.fchmod, f, 0o666); print(oct(os.stat("%<s/f").st_mode))
        os.chmod("f", 0o640); print(oct(os.stat("%<s/f").st_mode))
        """;
    assertEquals(
        "ESTALE\n0o100600\n0o100640",
        python(bench.path(NioFileSystem.of(lower), "cache=exclusive"), program.formatted(lower)));
  }

  @Test
  void descriptorsKeepToTheirFilesWhenOneIsReplacedOrRenamedBehindTheMount() throws IOException {
    Path lower = bench.directory();
    String program =
        """
        import time
        open("f", "w").write("old"); old = os.open("f", 0); os.pread(old, 9, 0)
        os.rename("%s/f", "%<s/f.1"); open("%<s/f", "w").write("the new one")
        print(os.pread(os.open("f", 0), 99, 0))
        open("%<s/f.1", "a").write("er"); time.sleep(1.1)
        print(os.fstat(old).st_size, os.pread(old, 9, 0))
        """;
    assertEquals(
        "b'the new one'\n5 b'older'",
        python(bench.path(NioFileSystem.of(lower), ""), program.formatted(lower)));
  }

  @Test
  void aNameThatHasGoneDoesNotLeadToTheNextFileOfItsNumber() throws IOException {
    Path lower = bench.directory();
    String script =
        """
        echo old > %s/a; ln %<s/a %<s/link; cat a; rm %<s/{a,link}; echo precious > %<s/b
        cat b; echo new > a; cat %<s/{a,b}
        """;
    assertEquals(
        "old\nprecious\nnew\nprecious",
        sh(bench.path(NioFileSystem.of(lower), "entry_timeout=99"), script.formatted(lower)));
  }

  @Test
  void aLinksTargetKeepsItsSlashes() throws IOException {
    String script = "for t in d/ a//b /a/b/ ../é/ é//b / .; do ln -sfn $t l; readlink l; done";
    assertEquals(sh(bench.directory(), script), sh(mount("file", "cache=none"), script));
  }

  @Test
  void aFarTimeIsKeptToTheSecondOrRefused() throws IOException {
    assertEquals(
        "-2.0\nEINVAL",
        python(
            mount("file", "cache=none"),
            """
            open("f", "w").close(); os.utime("f", (-1.5, -1.5)); print(os.stat("f").st_mtime)
            attempt(os.utime, "f", (1e10, 1e10))
            """));
  }
}
