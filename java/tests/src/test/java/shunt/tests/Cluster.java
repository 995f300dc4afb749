package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;

/**
 * A server of java/clusters.
 *
 * @param addresses the URIs that it has printed
 */
record Cluster(Process process, Path home, List<String> addresses) implements AutoCloseable {
  static Cluster start(String name, Path home, String... options) throws IOException {
    Stream<String> command =
        Stream.of("../clusters/" + name + "/start", home.toString(), Workbench.QUICK_START);
    Process process =
        new ProcessBuilder(Stream.concat(command, Stream.of(options)).toList())
            .redirectErrorStream(true)
            .start();
    String line = process.inputReader().readLine();
    assertTrue(
        line != null && line.matches("\\w+://.*"), () -> line + sh(home, "tail -40 cluster.log"));
    return new Cluster(process, home, List.of(line.split(" ", -1)));
  }

  static Cluster s3(Path home) throws IOException {
    Workbench.require(Workbench.run(home, "command -v minio").status() == 0, "MinIO");
    return start("s3", home);
  }

  String address() {
    return addresses.get(0);
  }

  /** The client settings for an S3 server, which send it nowhere else. */
  static String s3Settings(String endpoint) {
    return "fs.s3a.endpoint="
        + endpoint
        + ",fs.s3a.endpoint.region=us-east-1,fs.s3a.path.style.access=true"
        + ",fs.s3a.access.key=shunt,fs.s3a.secret.key=not-a-secret"
        + ",fs.s3a.multipart.size=5M,fs.s3a.multipart.threshold=10M";
  }

  /** Runs curl on a path of the S3 bucket, as a client that owes nothing to Shunt. */
  String curl(Path directory, String options, String path) {
    return sh(
        directory,
        "curl -sS --fail-with-body --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 -u"
            + " shunt:not-a-secret -H x-amz-content-sha256:UNSIGNED-PAYLOAD "
            + options
            + " '"
            + address()
            + "/bucket"
            + path
            + "'");
  }

  @Override
  public void close() {
    process.destroyForcibly().onExit().join();
  }
}
