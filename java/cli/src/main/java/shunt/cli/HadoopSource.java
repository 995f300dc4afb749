package shunt.cli;

import java.io.File;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.logging.Level;
import java.util.logging.Logger;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import shunt.MountOptions;
import shunt.hadoop.HadoopFileSystem;

/** The {@code hdfs:} and {@code alluxio:} URIs. Apart, so that the others do not load Hadoop. */
final class HadoopSource {
  /** Its one warning is that Hadoop's optional native library is missing. */
  private static final Logger NATIVE_LOADER =
      Logger.getLogger("org.apache.hadoop.util.NativeCodeLoader");

  private HadoopSource() {}

  static Source open(String uri, Map<String, String> settings, MountOptions options)
      throws IOException {
    NATIVE_LOADER.setLevel(Level.SEVERE);
    Configuration configuration = new Configuration();
    String directory = System.getenv("HADOOP_CONF_DIR");
    for (String name : List.of("core-site.xml", "hdfs-site.xml")) {
      File file = new File(directory, name);
      if (directory != null && file.isFile()) {
        configuration.addResource(new Path(file.toURI()));
      }
    }

    // Hadoop's own shutdown hook would close the client while files are still being completed.
    configuration.setBoolean("fs.automatic.close", false);
    settings.forEach(configuration::set);

    Path given = new Path(uri);
    Path root = given.toUri().getPath().isEmpty() ? new Path(given, "/") : given;
    FileSystem store =
        uri.startsWith("alluxio:")
            ? AlluxioClient.connect(root.toUri(), configuration, options.isImmutable())
            : FileSystem.newInstance(root.toUri(), configuration);
    return new Source(HadoopFileSystem.of(store, root), options, store);
  }
}
