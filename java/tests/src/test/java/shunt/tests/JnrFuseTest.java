package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.lang.reflect.Field;
import java.lang.reflect.Member;
import java.lang.reflect.Modifier;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import shunt.tests.Workbench.Daemon;

/** One compiled file system, run on jnr-fuse and on Shunt's classes of the same names. */
class JnrFuseTest {
  private static final Path REAL = Path.of("target/jnr-fuse.jar").toAbsolutePath();

  /** What binds jnr-fuse to libfuse or to Windows, and its own samples. */
  private static final String LEFT_OUT =
      ".*(FuseCallbacks|FuseOperations|ClosureHelper|Func\\b|fuse_main_real|fuse_notify_poll|fuse_pollhandle_destroy|WinPathUtils|BaseFsTest|examples).*";

  private static final String PROGRAM =
      """
      import random, time
      data = random.Random(1).randbytes(1_000_000)
      os.makedirs("a/b"); open("a/b/f", "wb").write(data); print(open("a/b/f", "rb").read() == data)
      for i in range(10): open(f"a/{i}", "w").close()
      print(sorted(os.listdir("a")), [entry.is_dir() for entry in os.scandir("a/b")])
      os.symlink("a/b/f", "link"); os.mkfifo("pipe"); print(os.readlink("link"))
      os.chmod("a/0", 0o600); os.chown("a/0", 5, -1); os.truncate("a/0", 9); os.utime("a/0", ns=(1, 2_000_000_003))
      for name in "a/0", "link", "pipe":
          status = os.lstat(name); print(oct(status.st_mode), status.st_size, status.st_nlink, status.st_gid)
      print(os.stat("a/0").st_mtime_ns, os.stat("a/0").st_ino == os.stat(LOWER + "/a/0").st_ino)
      os.setxattr("a/0", "user.k", b"v"); print(os.getxattr("a/0", "user.k"), os.listxattr("a/0"))
      space = os.statvfs("."); print(space.f_blocks * space.f_frsize, space.f_bavail * space.f_frsize)
      attempt(os.stat, "missing"); open(LOWER + "/missing", "w").close(); print(os.path.exists("missing"))
      attempt(os.rmdir, "a"); attempt(os.link, "a/0", "hard"); attempt(os.removexattr, "a/0", "user.k")
      attempt(os.close, os.open("full", os.O_CREAT)); os.mkdir("denied"); print(os.access("denied", os.R_OK))
      f = os.open("a/b/f", os.O_RDONLY); os.rename("a", "z"); print(os.read(f, 4) == data[:4])
      os.unlink("z/b/f"); print(os.pread(f, 4, 900_000) == data[900_000:900_004], os.fstat(f).st_size)
      print([name[:12] for name in os.listdir("z/b")]); os.close(f)
      while os.listdir(LOWER + "/z/b"): time.sleep(0.01)
      """;

  @RegisterExtension final Workbench bench = new Workbench();

  private static String classPath(boolean real) {
    return Stream.of(System.getProperty("java.class.path").split(":", -1))
        .filter(entry -> !entry.isEmpty())
        .map(entry -> real && entry.contains("jnr-fuse") ? REAL.toString() : entry)
        .collect(Collectors.joining(":"));
  }

  /** Against the real jnr-fuse, as its users' classes are. */
  private Path compileMirror() throws IOException {
    Path classes = bench.directory();
    String source = "src/test/java/shunt/tests/JnrMirror.java";
    String[] arguments = {"-proc:none", "-cp", classPath(true), "-d", classes.toString(), source};
    assertEquals(0, ToolProvider.getSystemJavaCompiler().run(null, null, null, arguments));
    return classes;
  }

  private String transcript(Path classes, boolean real, String variant) throws Exception {
    Path lower = bench.directory();
    Path mountPoint = bench.directory();
    Daemon daemon =
        bench.daemon(
            mountPoint,
            List.of(
                Workbench.JAVA.toString(),
                "--enable-native-access=ALL-UNNAMED",
                "-cp",
                classes + ":" + classPath(real),
                JnrMirror.class.getName(),
                lower.toString(),
                mountPoint.toString(),
                variant));
    String seen = python(mountPoint, "LOWER = '" + lower + "'\n" + PROGRAM);
    assertEquals(
        real,
        Files.readString(Path.of("/proc/" + daemon.process().pid() + "/maps")).contains("libfuse"));
    sh(lower, "fusermount3 -u " + mountPoint);
    assertEquals(0, daemon.process().waitFor());
    // JDK 25 warns of jffi's use of Unsafe.
    return seen + "\n" + daemon.log().replaceAll("WARNING: .*\n", "");
  }

  @Test
  void theSameClassBehavesTheSame() throws Exception {
    Workbench.require(
        Workbench.run(Path.of("/"), "PATH=$PATH:/sbin ldconfig -p | grep libfuse.so.2").status()
            == 0,
        "libfuse2");
    Path classes = compileMirror();
    String expected = transcript(classes, true, "plain");
    assertTrue(expected.startsWith("True\n") && expected.endsWith("destroy\n"), expected);
    assertEquals(expected, transcript(classes, false, "plain"));
    assertEquals(expected, transcript(classes, false, "vectors"));
  }

  @Test
  void mountReturnsWhenMountedAndUmountWhenUnmounted() throws IOException {
    JnrMirror mirror = new JnrMirror(bench.directory().toString());
    Path mountPoint = bench.directory();
    String[] unknown = {"-o", "frobnicate"};
    assertTrue(
        assertThrows(RuntimeException.class, () -> mirror.mount(mountPoint, false, false, unknown))
            .getMessage()
            .contains("frobnicate"));
    for (int i = 0; i < 2; i++) {
      mirror.mount(mountPoint);
      assertTrue(Workbench.isMounted(mountPoint));
      assertThrows(ru.serce.jnrfuse.FuseException.class, () -> mirror.mount(mountPoint));
      mirror.umount();
      assertFalse(Workbench.isMounted(mountPoint));
    }
  }

  @Test
  void everyPublicMemberAndConstantIsThere() throws Exception {
    List<URL> path = new ArrayList<>(List.of(REAL.toUri().toURL()));
    for (String entry : System.getProperty("java.class.path").split(":", -1)) {
      path.add(Path.of(entry).toUri().toURL());
    }
    Set<String> missing = new TreeSet<>();
    int compared = 0;
    try (URLClassLoader real = new URLClassLoader(path.toArray(URL[]::new), null);
        ZipFile jar = new ZipFile(REAL.toFile())) {
      for (String entry :
          jar.stream()
              .map(ZipEntry::getName)
              .filter(name -> name.endsWith(".class") && !name.matches(LEFT_OUT))
              .toList()) {
        Class<?> theirs = real.loadClass(entry.replace(".class", "").replace('/', '.'));
        if (Modifier.isPublic(theirs.getModifiers())) {
          Set<String> members = members(theirs);
          compared += members.size();
          Class<?> ours = Class.forName(theirs.getName());
          for (Class<?> type = ours; type != null; type = type.getSuperclass()) {
            for (String member : members(type)) {
              members.remove(member.replace(type.getName() + ".", ours.getName() + "."));
            }
          }
          missing.addAll(members);
        }
      }
    }
    assertTrue(compared > 300, compared + " members");
    // jnr-fuse gives these two their numbers on macOS, which mean something else on Linux.
    assertEquals(
        Set.of(
            "int ru.serce.jnrfuse.ErrorCodes.ENOATTR() = 93",
            "int ru.serce.jnrfuse.ErrorCodes.ENOTSUP() = 45"),
        missing);
  }

  private static Set<String> members(Class<?> type) throws ReflectiveOperationException {
    Set<String> members = new TreeSet<>();
    for (Member member :
        Stream.<Member[]>of(
                type.getDeclaredFields(), type.getDeclaredMethods(), type.getDeclaredConstructors())
            .flatMap(Stream::of)
            .toList()) {
      int modifiers = member.getModifiers();
      if ((Modifier.isPublic(modifiers) || Modifier.isProtected(modifiers))
          && !member.toString().matches(LEFT_OUT)) {
        members.add(
            member.toString().replaceAll("(public|protected|static|final) ", "")
                + constantValue(member));
      }
    }
    return members;
  }

  private static String constantValue(Member member) throws ReflectiveOperationException {
    if (!Modifier.isStatic(member.getModifiers())) {
      return "";
    } else if (member instanceof Field field) {
      return " = " + field.get(null);
    }
    return member instanceof java.lang.reflect.Method method
            && method.getReturnType() == int.class
            && method.getParameterCount() == 0
        ? " = " + method.invoke(null)
        : "";
  }
}
