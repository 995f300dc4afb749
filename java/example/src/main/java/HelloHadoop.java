import java.net.URI;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import shunt.Mount;
import shunt.hadoop.HadoopFileSystem;

/** Mounts anything that Hadoop has a client for. Arguments: MOUNTPOINT URI. */
public class HelloHadoop {
  public static void main(String[] arguments) throws Exception {
    URI uri = URI.create(arguments[1]);
    Configuration configuration = new Configuration();
    // At shutdown, the client must outlast the mount.
    configuration.setBoolean("fs.automatic.close", false);
    try (FileSystem store = FileSystem.newInstance(uri, configuration);
        HadoopFileSystem files = HadoopFileSystem.of(store, new org.apache.hadoop.fs.Path(uri));
        Mount mount = Mount.mount(files, Path.of(arguments[0]))) {
      mount.await();
    }
  }
}
