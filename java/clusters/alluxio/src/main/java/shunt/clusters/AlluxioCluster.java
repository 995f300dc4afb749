package shunt.clusters;

import alluxio.conf.Configuration;
import alluxio.conf.PropertyKey;
import alluxio.master.LocalAlluxioCluster;
import java.io.PrintStream;

/** A master and a worker under java.io.tmpdir. */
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
      cluster.start();
      announcement.println("alluxio://localhost:" + cluster.getMasterRpcPort() + "/");
      System.in.readAllBytes();
    } catch (Exception | LinkageError e) {
      e.printStackTrace(System.err);
    }
    Runtime.getRuntime().halt(0);
  }
}
