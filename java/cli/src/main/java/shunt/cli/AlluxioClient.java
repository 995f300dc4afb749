package shunt.cli;

import alluxio.conf.AlluxioProperties;
import alluxio.conf.InstancedConfiguration;
import alluxio.conf.Source;
import alluxio.hadoop.HadoopConfigurationUtils;
import java.io.IOException;
import java.net.URI;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;

/**
 * Builds Alluxio's Hadoop client around a connection of ours. Left to itself it would ask for the
 * security manager's subject, which Java 24 has removed.
 */
final class AlluxioClient extends alluxio.hadoop.FileSystem {
  private AlluxioClient() {}

  static FileSystem connect(URI uri, Configuration configuration) throws IOException {
    AlluxioProperties properties = alluxio.conf.Configuration.copyProperties();
    properties.merge(
        HadoopConfigurationUtils.getConfigurationFromHadoop(configuration), Source.RUNTIME);
    properties.merge(
        new AlluxioClient().getConfigurationFromUri(uri, configuration), Source.RUNTIME);
    FileSystem store =
        new alluxio.hadoop.FileSystem(
            alluxio.client.file.FileSystem.Factory.create(new InstancedConfiguration(properties)));
    store.initialize(uri, configuration);
    return store;
  }
}
