package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.isMounted;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import shunt.tests.Workbench.Daemon;
import shunt.tests.Workbench.Outcome;

/** shunt.jar. */
class CommandLineTest {
  private static final int AFTER_SIGTERM = 143;

  @RegisterExtension final Workbench bench = new Workbench();

  @Test
  void sigtermLeavesNoDeadMountEvenWhenItIsInUse() throws Exception {
    Daemon daemon = bench.cli("mem:", "");
    Process user =
        new ProcessBuilder(
                "sh",
                "-c",
                "cd \"$0\" && exec 3> f && echo && read line",
                daemon.mountPoint().toString())
            .start();
    assertEquals('\n', user.getInputStream().read());
    assertEquals(AFTER_SIGTERM, daemon.terminate());
    assertFalse(isMounted(daemon.mountPoint()));
    user.destroy();
    assertEquals("", sh(daemon.mountPoint(), "ls"));
  }

  @Test
  void unmountingEndsTheProcess() throws Exception {
    Daemon daemon = bench.cli("null:", "direct_io");
    assertEquals(
        "5 00 00 00 00 00",
        sh(daemon.mountPoint(), "printf hello > f; echo $(stat -c %s f) $(od -An -tx1 f)"));
    sh(Path.of("/"), "fusermount3 -u " + daemon.mountPoint());
    assertEquals(0, daemon.process().waitFor());
    assertEquals("", daemon.log());
  }

  @Test
  void aZipFileIsSavedOnSigterm() throws Exception {
    Path home = bench.directory();
    sh(
        home,
        "python3 -c 'import zipfile; zipfile.ZipFile(\"my files.zip\", \"w\").writestr(\"in/old\","
            + " \"one\")'");
    Daemon daemon = bench.cli("jar:file:" + home + "/my%20files.zip!/in", "");
    sh(daemon.mountPoint(), "printf two >> old; mkdir d; mv old d; mv d e");
    daemon.terminate();
    try (FileSystem zip = FileSystems.newFileSystem(home.resolve("my files.zip"))) {
      assertEquals("onetwo", Files.readString(zip.getPath("/in/e/old")));
    }
  }

  @Test
  void itNeedsNoLibfuse() throws Exception {
    Daemon daemon = bench.cli("mem:", "ro");
    String maps = Files.readString(Path.of("/proc/" + daemon.process().pid() + "/maps"));
    assertTrue(maps.contains("libshunt_jni"));
    assertFalse(maps.contains("libfuse"));
    assertTrue(
        Workbench.run(daemon.mountPoint(), "touch f").output().endsWith("Read-only file system"));
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          mount mem:                      | 2 | expected `mount URI MOUNTPOINT`
          mount ftp://host .              | 2 | ftp://host is not a mem:
          mount mem: . -o size=lots       | 2 | size=lots is not a size
          mount mem: . -o cache=always    | 2 | cache=always is not one of
          mount mem: . -o sync            | 1 | `sync`
          mount mem: missing              | 1 | missing: No such file or directory
          mount file:missing .            | 1 | missing: No such file or directory
          mount jar:/etc/passwd .         | 1 | /etc/passwd is not a zip file
          mount file:. .                  | 2 | would serve itself
          """)
  void badInputIsNamedInOneLine(String arguments, int status, String message) throws IOException {
    Outcome outcome =
        Workbench.run(
            bench.directory(), Workbench.JAVA + " -jar " + Workbench.SHUNT_JAR + " " + arguments);
    assertEquals(status, outcome.status(), outcome.output());
    assertTrue(outcome.output().matches("shunt: .*\\Q" + message + "\\E.*"), outcome.output());
  }
}
