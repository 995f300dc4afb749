package shunt.clusters;

import alluxio.AlluxioURI;
import alluxio.client.file.FileSystem;
import alluxio.conf.Configuration;
import alluxio.conf.PropertyKey;
import alluxio.grpc.CreateFilePOptions;
import alluxio.grpc.WritePType;
import alluxio.master.LocalAlluxioCluster;
import java.io.OutputStream;
import java.io.PrintStream;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** A master and a worker under java.io.tmpdir. -Dload=DIRECTORY copies files into its memory. */
public final class AlluxioCluster {
  private AlluxioCluster() {}

  /** Prints the URI, and ends with standard input. */
  public static void main(String[] arguments) {
    PrintStream announcement = System.out;
    System.setOut(System.err);
    try {
      for (String role : new String[] {"master", "worker", "user"}) {
        System.setProperty("alluxio." + role + ".hostname", "localhost");
      }
      LocalAlluxioCluster cluster = new LocalAlluxioCluster();
      cluster.initConfiguration("shunt");
      Configuration.set(PropertyKey.MASTER_UPDATE_CHECK_ENABLED, false);
      // The defaults suit Alluxio's own unit tests: tiny blocks, and little room.
      Configuration.set(PropertyKey.USER_BLOCK_SIZE_BYTES_DEFAULT, "8MB");
      Configuration.set(PropertyKey.USER_STREAMING_READER_CHUNK_SIZE_BYTES, "1MB");
      Configuration.set(PropertyKey.WORKER_RAMDISK_SIZE, "2GB");
      // And they expect a machine with nothing else to do.
      Configuration.set(PropertyKey.NETWORK_CONNECTION_AUTH_TIMEOUT, "2min");
      Configuration.set(PropertyKey.USER_RPC_RETRY_MAX_DURATION, "2min");
      // Their chores run fifty times a second, on the cores that the clients need.
      for (PropertyKey interval :
          List.of(
              PropertyKey.WORKER_BLOCK_HEARTBEAT_INTERVAL_MS,
              PropertyKey.MASTER_LOST_WORKER_DETECTION_INTERVAL,
              PropertyKey.MASTER_LOST_WORKER_FILE_DETECTION_INTERVAL,
              PropertyKey.MASTER_PERSISTENCE_CHECKER_INTERVAL_MS,
              PropertyKey.MASTER_PERSISTENCE_SCHEDULER_INTERVAL_MS)) {
        Configuration.set(interval, interval.getDefaultValue());
      }
      cluster.start();
      if (System.getProperty("load") != null) {
        load(cluster.getClient(), Path.of(System.getProperty("load")));
      }
      announcement.println("alluxio://localhost:" + cluster.getMasterRpcPort() + "/");
      System.in.readAllBytes();
    } catch (Exception | LinkageError e) {
      e.printStackTrace(System.err);
    }
    Runtime.getRuntime().halt(0);
  }

  private static void load(FileSystem client, Path directory) throws Exception {
    CreateFilePOptions options =
        CreateFilePOptions.newBuilder()
            .setRecursive(true)
            .setWriteType(WritePType.MUST_CACHE)
            .build();
    List<Callable<Long>> copies = new ArrayList<>();
    try (DirectoryStream<Path> files = Files.newDirectoryStream(directory)) {
      for (Path file : files) {
        AlluxioURI target = new AlluxioURI("/" + directory.getParent().relativize(file));
        copies.add(
            () -> {
              try (OutputStream out = client.createFile(target, options)) {
                return Files.copy(file, out);
              }
            });
      }
    }
    for (Future<Long> copy : Executors.newFixedThreadPool(8).invokeAll(copies)) {
      copy.get();
    }
  }
}
