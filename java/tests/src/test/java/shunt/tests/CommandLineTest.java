package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.isMounted;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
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
          mount /data .                   | 2 | /data is not a URI
          mount nosuch://me:secret@host . | 2 | nosuch://me@host: no Hadoop connector for nosuch:
          mount hdfs:/ . -o memory=1M     | 2 | memory= must be at least 16M
          mount hdfs:/ . -o cache_dir=c   | 2 | c would be hidden by the mount
          mount mem: . -o size=lots       | 2 | size=lots is not a size
          mount mem: . -o cache=always    | 2 | cache=always is not one of
          mount mem: . -o nonsense        | 1 | `nonsense`
          mount mem: missing              | 1 | missing: No such file or directory
          mount file:missing .            | 1 | missing: No such file or directory
          mount jar:/etc/passwd .         | 1 | /etc/passwd is not a zip file
          mount file:. .                  | 2 | would serve itself
          """)
  void badInputIsNamedInOneLine(String arguments, int status, String message) throws IOException {
    Outcome outcome = bench.command("", arguments);
    assertEquals(status, outcome.status(), outcome.output());
    assertTrue(outcome.output().matches("shunt: .*\\Q" + message + "\\E.*"), outcome.output());
  }
}
