package shunt.clusters;

import java.io.File;
import java.nio.file.Files;
import java.util.List;
import java.util.Properties;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.minikdc.MiniKdc;
import org.apache.hadoop.security.UserGroupInformation;

/**
 * A name node and a data node in the current directory. /small has room for 3 MiB.
 *
 * <p>With -Dkerberos=true there is a KDC too. It leaves krb5.conf, and user.keytab for {@code
 * user}; the servers are {@code hdfs/localhost}.
 */
public final class HdfsCluster {
  private HdfsCluster() {}

  /** Prints the URIs of HDFS and of WebHDFS on one line, and ends with standard input. */
  public static void main(String[] arguments) throws Exception {
    Configuration configuration = new Configuration();
    configuration.setLong("dfs.namenode.accesstime.precision", 1);
    if (Boolean.getBoolean("kerberos")) {
      secure(configuration);
    }
    MiniDFSCluster cluster =
        new MiniDFSCluster.Builder(configuration, new File("data").getAbsoluteFile()).build();
    cluster.waitActive();
    Path small = new Path("/small");
    cluster.getFileSystem().mkdirs(small);
    cluster.getFileSystem().setQuota(small, Long.MAX_VALUE, 3 << 20);
    cluster.getFileSystem().setPermission(new Path("/"), new FsPermission("777"));
    System.out.printf(
        "hdfs://localhost:%d/ webhdfs://localhost:%d/%n",
        cluster.getNameNodePort(), cluster.getNameNode().getHttpAddress().getPort());
    System.in.readAllBytes();
    Runtime.getRuntime().halt(0);
  }

  private static void secure(Configuration configuration) throws Exception {
    Properties settings = MiniKdc.createConf();
    settings.setProperty(MiniKdc.MIN_TICKET_LIFETIME, "1");
    MiniKdc kdc = new MiniKdc(settings, new File("kdc").getAbsoluteFile());
    kdc.start();
    Files.copy(kdc.getKrb5conf().toPath(), new File("krb5.conf").toPath());
    File keytab = new File("hdfs.keytab").getAbsoluteFile();
    kdc.createPrincipal(keytab, "hdfs/localhost");
    kdc.createPrincipal(new File("user.keytab").getAbsoluteFile(), "user");
    String principal = "hdfs/localhost@" + kdc.getRealm();
    for (String server : List.of("dfs.namenode", "dfs.datanode")) {
      configuration.set(server + ".kerberos.principal", principal);
      configuration.set(server + ".keytab.file", keytab.getPath());
    }
    configuration.set("dfs.web.authentication.kerberos.principal", principal);
    configuration.set("hadoop.security.authentication", "kerberos");
    configuration.set("dfs.data.transfer.protection", "authentication");
    configuration.setBoolean("dfs.block.access.token.enable", true);
    configuration.setBoolean("ignore.secure.ports.for.testing", true);
    UserGroupInformation.setConfiguration(configuration);
  }
}
