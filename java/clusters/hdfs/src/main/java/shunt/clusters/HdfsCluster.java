package shunt.clusters;

import java.io.File;
import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** A name node and a data node in the current directory. /small has room for 3 MiB. */
public final class HdfsCluster {
  private HdfsCluster() {}

  /** Prints the URI, and ends with standard input. */
  public static void main(String[] arguments) throws IOException {
    Configuration configuration = new Configuration();
    configuration.setLong("dfs.namenode.accesstime.precision", 1);
    MiniDFSCluster cluster =
        new MiniDFSCluster.Builder(configuration, new File("data").getAbsoluteFile()).build();
    cluster.waitActive();
    Path small = new Path("/small");
    cluster.getFileSystem().mkdirs(small);
    cluster.getFileSystem().setQuota(small, Long.MAX_VALUE, 3 << 20);
    System.out.println("hdfs://localhost:" + cluster.getNameNodePort() + "/");
    System.in.readAllBytes();
    Runtime.getRuntime().halt(0);
  }
}
