package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import shunt.hadoop.StoreOptions;

/** GETs that go around the AWS SDK's pipeline give what those through it give. */
class S3ReadsTest extends RelayedS3 {
  private Path mount() throws IOException {
    return path(StoreOptions.DEFAULT.withoutPrefetch(), "cache=exclusive");
  }

  private List<String> plainGets() {
    return relay.heads.stream()
        .filter(head -> head.startsWith("GET") && !head.contains("amz-sdk-invocation-id"))
        .toList();
  }

  private void assertPlainGetsOfFiveFiles(int count) throws IOException {
    putFiles(5, 3000, 1);
    assertEquals(sh(local, "md5sum 100?"), sh(mount(), "md5sum 100?"));
    assertEquals(5, gets());
    assertEquals(count, plainGets().size());
  }

  @Test
  void allButTheFirstHaveTheUsersHeaders() throws IOException {
    configuration.set("fs.s3a.requester.pays.enabled", "true");
    assertPlainGetsOfFiveFiles(4);
    assertTrue(plainGets().stream().allMatch(head -> head.contains("x-amz-request-payer")));
  }

  @Test
  void anAnonymousClientSendsThemToo() throws IOException {
    Files.writeString(
        local.resolve("policy"),
        """
        {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*",
          "Action": ["s3:GetObject", "s3:ListBucket"],
          "Resource": ["arn:aws:s3:::bucket", "arn:aws:s3:::bucket%s*"]}]}
        """
            .formatted(prefix));
    s3.curl(local, "-X PUT --data-binary @policy", "?policy=");
    configuration.set(
        "fs.s3a.aws.credentials.provider",
        "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider");
    assertPlainGetsOfFiveFiles(4);
    assertTrue(plainGets().stream().noneMatch(head -> head.contains("Authorization")));
  }

  @Test
  void anAuditorSeesEveryRequest() throws IOException {
    configuration.set("fs.s3a.audit.enabled", "true");
    assertPlainGetsOfFiveFiles(0);
  }

  @Test
  void checksumsAreStillVerified() throws IOException {
    configuration.set("fs.s3a.checksum.validation", "true");
    assertPlainGetsOfFiveFiles(0);
  }

  @Test
  void oddNamesKeepTheirBytesModesAndTimes() throws IOException {
    String write =
        """
        for n, name in enumerate(["a", "b c", "c+d", "d%2Fe", "e?f#g", "f~*()!'", "g:=&;,@", "h\\u00e9\\u4e2d"]):
            with open(name, "w") as f: f.write(name * 100)
            os.chmod(name, 0o600 + n); os.utime(name, (5, 1000 + n))
        """;
    String read =
        """
        for name in sorted(os.listdir()):
            print(ascii(name), open(name).read() == name * 100, os.stat(name).st_mode, os.stat(name).st_mtime)
        """;
    python(local, write);
    python(mount(), write);
    relay.heads.clear();
    // A prefetch learns the attributes from its GET.
    assertEquals(
        python(local, read), python(path(StoreOptions.DEFAULT, "ro,cache=exclusive"), read));
    assertEquals(7, plainGets().size());
  }

  @Test
  void afterAFailureThePipelineTakesOver() throws IOException {
    putFiles(5, 3000, 2);
    relay.gate =
        request ->
            request.startsWith("GET") && request.contains("/1002 ") && gets() == 3
                ? "500 InternalError"
                : null;
    assertEquals(sh(local, "md5sum 100?"), sh(mount(), "md5sum 100?"));
    assertEquals(6, gets());
    assertEquals(2, plainGets().size());
  }

  @Test
  void aReplacedObjectIsNotTakenForTheOldOne() throws IOException {
    putFiles(2, 3000, 3);
    Path mount = mount();
    sh(mount, "cat 1000 > /dev/null; stat 1001");
    sh(local, "head -c 3000 /dev/zero > 1001");
    s3.curl(local, "-T 1001", prefix + "/1001");
    assertEquals("ESTALE", python(mount, "attempt(os.read, os.open('1001', os.O_RDONLY), 9)"));
    assertTrue(plainGets().size() > 0);
  }
}
