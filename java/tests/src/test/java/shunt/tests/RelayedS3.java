package shunt.tests;

import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Random;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestInfo;
import org.junit.jupiter.api.TestInstance;
import shunt.Mount;
import shunt.hadoop.HadoopFileSystem;
import shunt.hadoop.StoreOptions;

/** For tests that mount S3 through the library, and watch or disturb its requests. */
@Tag("cluster")
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class RelayedS3 {
  final Workbench bench = new Workbench();

  private final Deque<AutoCloseable> servers = new ArrayDeque<>();
  private final Deque<AutoCloseable> mounts = new ArrayDeque<>();
  Cluster s3;
  S3Relay relay;

  /** For the mounts of one test. */
  Configuration configuration;

  /** The test's own directory in the bucket, with a slash before it. */
  String prefix;

  /** Has a copy of what the test has put there. */
  Path local;

  @BeforeAll
  void startServer() throws Exception {
    bench.start();
    servers.push(s3 = Cluster.s3(bench.directory()));
    servers.push(relay = new S3Relay(s3.address()));
  }

  @BeforeEach
  void configure() throws IOException {
    configuration = new Configuration();
    String settings =
        Cluster.s3Settings(relay.endpoint())
            + ",fs.s3a.audit.enabled=false"
            + ",fs.s3a.input.stream.type=classic,fs.s3a.attempts.maximum=1,fs.s3a.retry.limit=2"
            + ",fs.s3a.retry.interval=10ms,fs.s3a.retry.throttle.interval=10ms,fs.s3a.buffer.dir="
            + bench.directory();
    for (String setting : settings.split(",", -1)) {
      configuration.set(setting.split("=", 2)[0], setting.split("=", 2)[1]);
    }
  }

  @AfterAll
  void stopServer() throws Exception {
    try {
      closeAll(servers);
    } finally {
      bench.finish();
    }
  }

  @BeforeEach
  void makeDirectory(TestInfo test) throws IOException {
    bench.windWatchdog();
    prefix = "/" + test.getTestMethod().orElseThrow().getName();
    local = bench.directory();
    s3.curl(local, "-X PUT -d ''", prefix + "/");
  }

  @AfterEach
  void unmount() throws Exception {
    unmountKeepingRequests();
    relay.requests.clear();
    relay.heads.clear();
  }

  /** When this returns, nothing is under way in the background. */
  void unmountKeepingRequests() throws Exception {
    relay.gate = request -> null;
    closeAll(mounts);
  }

  private static void closeAll(Deque<AutoCloseable> all) throws Exception {
    while (!all.isEmpty()) {
      all.pop().close();
    }
  }

  HadoopFileSystem open(StoreOptions options) throws IOException {
    FileSystem store = FileSystem.newInstance(URI.create("s3a://bucket/"), configuration);
    mounts.push(store);
    HadoopFileSystem files =
        HadoopFileSystem.of(store, new org.apache.hadoop.fs.Path("s3a://bucket" + prefix), options);
    mounts.push(files);
    return files;
  }

  Mount mount(StoreOptions storeOptions, String options) throws IOException {
    Mount mount = bench.mount(open(storeOptions), options);
    mounts.push(mount);
    return mount;
  }

  Path path(StoreOptions storeOptions, String options) throws IOException {
    return mount(storeOptions, options).mountPoint();
  }

  /** Stores files of noise, named 1000, 1001 and so on. */
  void putFiles(int count, int size, long seed) throws IOException {
    Random random = new Random(seed);
    byte[] bytes = new byte[size];
    for (int i = 0; i < count; i++) {
      random.nextBytes(bytes);
      Files.write(local.resolve(Integer.toString(1000 + i)), bytes);
    }
    s3.curl(local, "--parallel --parallel-max 8 -T '[1000-" + (999 + count) + "]'", prefix + "/");
  }

  long gets() {
    return relay.count("GET /bucket" + prefix + "/\\d+ .*");
  }
}
