package shunt.hadoop;

import java.io.IOException;
import java.util.Arrays;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.viewfs.ConfigUtil;
import org.apache.hadoop.fs.viewfs.Constants;
import org.apache.hadoop.fs.viewfs.ViewFileSystem;

/** Finds the store behind a path of ViewFs. */
record ViewTable(ViewFileSystem view) {
  /** For a name that exists. The table's own directories are in the view itself. */
  Place locate(Path path) throws IOException {
    return place(view.resolvePath(path));
  }

  /** For a name that need not exist. ViewFs resolves only those that do. */
  Place locateName(Path path) throws IOException {
    Place directory = locate(path.getParent());
    String fallback = directory.files() == view && !isInTable(path) ? fallback() : null;
    if (fallback != null) {
      Place behind = place(Store.child(new Path(fallback), path.toUri().getPath().substring(1)));
      if (behind.files().exists(behind.path().getParent())) {
        return behind;
      }
    }
    return directory.child(path.getName());
  }

  boolean mayListLocalFiles(Path directory) throws IOException {
    String scheme = view.resolvePath(directory).toUri().getScheme();
    return "file".equals(scheme) || view.getScheme().equals(scheme);
  }

  private Place place(Path behind) throws IOException {
    boolean own = view.getScheme().equals(behind.toUri().getScheme());
    FileSystem files = own ? view : behind.getFileSystem(view.getConf());
    return new Place(files, behind);
  }

  private boolean isInTable(Path path) {
    String prefix = path.toUri().getPath() + "/";
    return Arrays.stream(view.getMountPoints())
        .anyMatch(link -> (link.getMountedOnPath().toUri().getPath() + "/").startsWith(prefix));
  }

  private String fallback() {
    String table = view.getUri().getHost();
    String prefix =
        ConfigUtil.getConfigViewFsPrefix(
            table != null ? table : ConfigUtil.getDefaultMountTableName(view.getConf()));
    return view.getConf().get(prefix + "." + Constants.CONFIG_VIEWFS_LINK_FALLBACK);
  }
}
