package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import shunt.tests.Workbench.Daemon;

@Tag("slow")
class S3Test extends StoreContract {
  @Override
  Cluster start(Path home) throws IOException {
    return Cluster.s3(home);
  }

  @Override
  String uri() {
    return "s3a://bucket";
  }

  @Override
  String settings() {
    return Cluster.s3Settings(cluster.address());
  }

  @Test
  @Tag("smoke")
  void aFileIsAnOrdinaryObject() throws IOException {
    Path local = bench.directory();
    sh(here, "echo ours > 'a b+c:d'");
    assertEquals("ours", cluster.curl(local, "", "/" + here.getFileName() + "/a%20b%2Bc%3Ad"));
    sh(local, "echo theirs > f");
    cluster.curl(local, "-T f", "/" + here.getFileName() + "/f");
    assertEquals("theirs\n644", sh(elsewhere, "cat f; stat -c %a f"));
  }

  @Test
  @Tag("smoke")
  void aNameThatNoListingCouldShowIsRefused() {
    assertEquals(
        "EINVAL\nEINVAL\n[]",
        python(
            here,
            "[attempt(os.open, name, os.O_CREAT) for name in [chr(1), 'd_$folder$']];"
                + " print(os.listdir())"));
  }

  @Test
  void aFileCopiedInPartsKeepsItsBytesAndAttributes() throws IOException {
    String script =
        "seq 2000000 > f; chmod 600 f; touch -d @86400 f; mkdir -m 700 d; mv f d; mv d e";
    String look = "stat -c '%n %a' e; stat -c '%a %Y' e/f; md5sum e/f";
    Path plain = bench.directory();
    sh(plain, script);
    sh(here, script);
    assertEquals(sh(plain, look), sh(elsewhere, look));
  }

  @Test
  void theDiskCacheSurvivesSigkill() throws Exception {
    Path cache = bench.directory();
    String expected = sh(here, "seq 500000 > f; md5sum f");
    try (S3Relay relay = new S3Relay(cluster.address())) {
      for (int run = 0; run < 2; run++) {
        relay.requests.clear();
        Daemon daemon =
            mount(
                Workbench.JAVA,
                "fs.s3a.endpoint="
                    + relay.endpoint()
                    + ",memory=64M,noprefetch,cache_size=1G,cache_dir="
                    + cache);
        assertEquals(expected, sh(daemon.mountPoint().resolve(here.getFileName()), "md5sum f"));
        assertEquals(run == 0 ? 4 : 0, relay.count("GET .*/f .*"));
        bench.await(
            () ->
                sh(cache, "cat */* | wc -c")
                    .equals(Long.toString(Files.size(here.resolve("f")) + 4 * Integer.BYTES)));
        daemon.process().destroyForcibly().waitFor();
      }
    }
  }

  @Test
  void aMissingBucketIsNamed() throws IOException {
    String output = bench.command("", "mount s3a://missing . -o " + settings()).output();
    assertTrue(output.matches("shunt: .*bucket does not exist.*"), output);
  }

  @Test
  void thePartsOfAnUploadFitASmallStage() throws Exception {
    String usualParts = settings().replaceAll(",fs.s3a.multipart[^,]*", "");
    Daemon daemon = bench.cli(uri(), usualParts + ",stage_dir=" + smallStage("60M"));
    sh(daemon.mountPoint().resolve(here.getFileName()), "head -c 100M /dev/zero > f");
    assertEquals("104857600", sh(elsewhere, "stat -c %s f"));
    daemon.terminate();
  }

  @Test
  void aCopyThatReplacesItsOriginalIsAnotherFile() throws IOException {
    String directory = "/" + here.getFileName();
    sh(here, "echo head > f");
    cluster.curl(
        bench.directory(),
        "-X PUT -H x-amz-copy-source:/bucket" + directory + "/f",
        directory + "/g");
    assertEquals(
        "True",
        python(
            elsewhere,
            """
            for name in "fg":
                with open(name, "a") as f: f.write(name * 9000000)
            reader = os.open("f", os.O_RDONLY); os.read(reader, 10)
            os.rename("%s/g", "%<s/f"); os.stat("f")
            try: print(os.pread(reader, 2, 8900000) == b"ff")
            except OSError as error: print(error.errno == errno.ESTALE)
            """
                .formatted(here)));
  }
}
