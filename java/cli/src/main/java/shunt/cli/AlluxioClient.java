package shunt.cli;

import alluxio.conf.AlluxioProperties;
import alluxio.conf.InstancedConfiguration;
import alluxio.conf.PropertyKey;
import alluxio.conf.Source;
import alluxio.hadoop.HadoopConfigurationUtils;
import java.io.IOException;
import java.net.URI;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;

/**
 * Builds Alluxio's Hadoop client around a connection of ours. Left to itself it would ask for the
 * security manager's subject, which Java 24 has removed.
 */
final class AlluxioClient extends alluxio.hadoop.FileSystem {
  private AlluxioClient() {}

  static FileSystem connect(URI uri, Configuration configuration, boolean immutable)
      throws IOException {
    AlluxioProperties properties = alluxio.conf.Configuration.copyProperties();
    if (immutable) {
      // An open then costs no call to the master. Whatever the user has set wins.
      for (PropertyKey key :
          List.of(
              PropertyKey.USER_METADATA_CACHE_ENABLED,
              PropertyKey.USER_UPDATE_FILE_ACCESSTIME_DISABLED)) {
        if (!properties.isSetByUser(key)) {
          properties.put(key, true, Source.RUNTIME);
        }
      }
    }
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
