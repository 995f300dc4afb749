package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.nio.file.Path;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import shunt.hadoop.StoreOptions;

/** S3's limits and failures, and a local disk that runs short. */
class S3FaultsTest extends RelayedS3 {
  private static final String WRITE_12_MB =
      """
      f = os.open("f", os.O_CREAT | os.O_WRONLY | os.O_TRUNC)
      def write():
          try:
              for i in range(12): os.write(f, bytes([i]) * 1000000)
          finally: os.close(f)
      attempt(write)
      """;

  private Path mount() throws IOException {
    return path(StoreOptions.DEFAULT, "cache=none");
  }

  @Test
  void aListingGoesOnPastAThousandKeys() throws IOException {
    putFiles(1010, 1, 1);
    assertEquals(sh(local, "ls"), sh(mount(), "ls"));
    assertTrue(relay.count("GET .*continuation-token.*") > 0);
  }

  /** Few requests follow, since the SDK answers throttling by sending as little as one a second. */
  @Test
  void throttlingOnlyDelays() throws IOException {
    putFiles(1, 10, 2);
    Path mount = path(StoreOptions.DEFAULT, "cache=exclusive");
    sh(mount, "stat . 1000; ! stat f");
    relay.gate =
        request ->
            request.matches("(GET|PUT) .*/(1000 .*|f)") && relay.count(Pattern.quote(request)) == 1
                ? "503 SlowDown"
                : null;
    sh(mount, "dd if=1000 of=f status=none");
    assertEquals(2, gets());
    s3.curl(local, "-o stored", prefix + "/f");
    sh(local, "cmp 1000 stored");
  }

  @Test
  void aPartThatFailsOnceIsSentAgain() throws IOException {
    relay.gate =
        request ->
            request.contains("partNumber=2") && relay.count(".*partNumber=2.*") == 1
                ? "500 InternalError"
                : null;
    assertEquals(python(local, WRITE_12_MB), python(mount(), WRITE_12_MB));
    assertEquals(2, relay.count(".*partNumber=2.*"));
    s3.curl(local, "-o stored", prefix + "/f");
    sh(local, "cmp f stored");
  }

  @Test
  void aFailedUploadIsAnErrorAndLeavesTheOldObjectAndNoParts() throws IOException {
    Path mount = mount();
    sh(mount, "echo old > f");
    for (String failing : new String[] {"PUT .*partNumber=2.*", "POST .*uploadId.*"}) {
      relay.gate = request -> request.matches(failing) ? "500 InternalError" : null;
      assertEquals("EIO", python(mount, WRITE_12_MB));
      assertEquals("old", s3.curl(local, "", prefix + "/f"));
      assertEquals("old", sh(mount, "cat f"));
      String uploads = s3.curl(local, "", "?uploads=");
      assertTrue(
          uploads.contains("ListMultipartUploadsResult") && !uploads.contains("<Upload>"), uploads);
    }
  }

  @Test
  void aRefusedUploadIsEaccesAtClose() throws IOException {
    Path mount = mount();
    relay.gate = request -> request.startsWith("PUT") ? "403 AccessDenied" : null;
    assertEquals(
        "1\nEACCES\n[]",
        python(
            mount,
            "f = os.open('f', os.O_CREAT | os.O_WRONLY); attempt(os.write, f, b'x');"
                + " attempt(os.close, f); print(os.listdir())"));
  }

  @Test
  void aFailedRenameLosesNeitherFile() throws IOException {
    Path mount = mount();
    sh(mount, "echo old > f; echo new > next");
    relay.gate = request -> request.startsWith("PUT") ? "500 InternalError" : null;
    assertEquals("EIO", python(mount, "attempt(os.rename, 'next', 'f')"));
    assertEquals("old\nnew", sh(mount, "cat f next"));
  }

  @Test
  void aNewFileShowsHereBeforeTheStoreHasIt() throws IOException {
    assertEquals(
        "['f'] 3\nENOTEMPTY\nNone\nNone",
        python(
            mount(),
            """
            os.mkdir("d"); f = os.open("d/f", os.O_CREAT | os.O_WRONLY); os.write(f, b"abc")
            print(os.listdir("d"), os.stat("d/f").st_size); attempt(os.rmdir, "d")
            os.unlink("d/f"); attempt(os.close, f); attempt(os.rmdir, "d")
            """));
    assertEquals(0, relay.count("PUT .*/f"));
  }

  @Test
  void aDirectoryThatIsOnlyAPrefixOutlivesItsLastKey() throws IOException {
    sh(local, "echo x > f");
    s3.curl(local, "-T f", prefix + "/moved/f");
    s3.curl(local, "-T f", prefix + "/removed/f");
    assertEquals(
        "f 644\nmoved 755\nremoved 755",
        sh(mount(), "mv moved/f .; rm removed/f; stat -c '%n %a' *"));
  }

  @Test
  void partsThatPileUpFitTheStageToo() throws Exception {
    Workbench.requireRoot();
    Path stage = bench.directory();
    sh(stage, "mount -t tmpfs -o size=60M none .");
    configuration.set("fs.s3a.buffer.dir", stage.toString());
    configuration.set("fs.s3a.multipart.size", "6M");
    relay.gate =
        request -> {
          Thread.sleep(request.matches(".*partNumber=[2-5]\\b.*") ? 1500 : 0);
          return null;
        };
    Path mount = path(StoreOptions.DEFAULT.stageIn(stage), "cache=none");
    String program =
        """
        import shutil, time
        with open("f", "wb", 0) as f:
            for i in range(48):
                f.write(bytes(1 << 20))
                while i == 7 and shutil.disk_usage("%s").free < 49 << 20: time.sleep(0.01)
        print(os.stat("f").st_size >> 20)
        """;
    assertEquals("48", python(mount, program.formatted(stage)));
  }

  @Test
  void aFileWrittenInOrderNeedNotFitTheStage() throws Exception {
    Workbench.requireRoot();
    Path stage = bench.directory();
    sh(stage, "mount -t tmpfs -o size=20M none .");
    Path mount = path(StoreOptions.DEFAULT.stageIn(stage), "cache=none");
    String program =
        """
        f = os.open("f", os.O_CREAT | os.O_WRONLY)
        for i in range(30): os.write(f, bytes([i]) * 1000000)
        """;
    python(local, program);
    assertEquals(
        "ENOSPC\nNone",
        python(mount, program + "attempt(os.pwrite, f, b'x', 0); attempt(os.close, f)"));
    assertEquals(sh(local, "md5sum f"), sh(mount, "md5sum f"));
    assertEquals("", sh(stage, "ls -A"));
  }
}
