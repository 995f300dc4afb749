package shunt.nio;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.DirectoryStream;
import java.nio.file.FileStore;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.NotDirectoryException;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributeView;
import java.nio.file.attribute.FileTime;
import java.nio.file.attribute.UserDefinedFileAttributeView;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import shunt.Attributes;
import shunt.Errno;
import shunt.Listing;
import shunt.Names;
import shunt.PathFileSystem;
import shunt.Space;

/**
 * Serves a directory of any {@link java.nio.file.FileSystem}: the default one, a zip file, Jimfs.
 */
public abstract sealed class NioFileSystem implements PathFileSystem
    permits LocalFiles, ProviderFiles {
  private static final String USER = "user.";

  final Path root;

  NioFileSystem(Path root) {
    this.root = root;
  }

  /** The tree under {@code directory}. Closing its file system, after unmounting, is up to you. */
  public static NioFileSystem of(Path directory) throws IOException {
    Path root = realDirectory(directory);
    return root.getFileSystem().equals(FileSystems.getDefault())
        ? new LocalFiles(root)
        : new ProviderFiles(root, ZipSaver.behind(root.getFileSystem()));
  }

  static Path realDirectory(Path directory) throws IOException {
    Path real = directory.toRealPath();
    if (!Files.isDirectory(real)) {
      throw new NotDirectoryException(directory.toString());
    }
    return real;
  }

  abstract Path resolve(String path) throws IOException;

  abstract String text(Path path);

  abstract Attributes stat(Path file) throws IOException;

  @Override
  public Attributes attributes(String path) throws IOException {
    return stat(resolve(path));
  }

  @Override
  public void list(String path, Listing listing) throws IOException {
    try (DirectoryStream<Path> entries = Files.newDirectoryStream(resolve(path))) {
      for (Path entry : entries) {
        String name = text(entry.getFileName());
        try {
          listing.add(name, stat(entry));
        } catch (NoSuchFileException deleted) {
          // It has gone since the directory was read.
        } catch (IOException unreadable) {
          listing.add(name);
        }
      }
    }
  }

  @Override
  public String readSymlink(String path) throws IOException {
    return text(Files.readSymbolicLink(resolve(path)));
  }

  @Override
  public void deleteDirectory(String path) throws IOException {
    Files.delete(resolve(path));
  }

  @Override
  public void setTimes(String path, Optional<Instant> accessed, Optional<Instant> modified)
      throws IOException {
    Path file = resolve(path);
    if (!Files.isSymbolicLink(file) && !isOpenable(file)) {
      throw Errno.EOPNOTSUPP.exception();
    }
    Files.getFileAttributeView(file, BasicFileAttributeView.class, NOFOLLOW_LINKS)
        .setTimes(
            modified.map(FileTime::from).orElse(null),
            accessed.map(FileTime::from).orElse(null),
            null);
  }

  @Override
  public byte[] getXattr(String path, String name) throws IOException {
    UserDefinedFileAttributeView view = holding(path, name);
    ByteBuffer value = ByteBuffer.allocate(view.size(key(name)));
    return Arrays.copyOf(value.array(), view.read(key(name), value));
  }

  @Override
  public List<String> listXattrs(String path) throws IOException {
    Optional<UserDefinedFileAttributeView> view = xattrs(path);
    return view.isEmpty() ? List.of() : view.get().list().stream().map(key -> USER + key).toList();
  }

  @Override
  public void setXattr(String path, String name, byte[] value) throws IOException {
    if (!name.startsWith(USER) || !Names.isText(name)) {
      throw Errno.EOPNOTSUPP.exception();
    }
    xattrs(path).orElseThrow(Errno.EOPNOTSUPP::exception).write(key(name), ByteBuffer.wrap(value));
  }

  @Override
  public void removeXattr(String path, String name) throws IOException {
    holding(path, name).delete(key(name));
  }

  @Override
  public Space space() throws IOException {
    FileStore store = Files.getFileStore(root);
    return new Space(
        store.getTotalSpace(), store.getUnallocatedSpace(), store.getUsableSpace(), 0, 0);
  }

  private UserDefinedFileAttributeView holding(String path, String name) throws IOException {
    if (!name.startsWith(USER) || !listXattrs(path).contains(name)) {
      throw Errno.ENODATA.exception();
    }
    return xattrs(path).orElseThrow(Errno.ENODATA::exception);
  }

  private Optional<UserDefinedFileAttributeView> xattrs(String path) throws IOException {
    if (!root.getFileSystem().supportedFileAttributeViews().contains("user")) {
      throw Errno.ENOSYS.exception();
    }
    Path file = resolve(path);
    return isOpenable(file)
        ? Optional.of(
            Files.getFileAttributeView(file, UserDefinedFileAttributeView.class, NOFOLLOW_LINKS))
        : Optional.empty();
  }

  /** The JDK opens a file to get at its times and extended attributes, and would hang on a pipe. */
  private boolean isOpenable(Path file) throws IOException {
    return switch (stat(file).type()) {
      case FILE, DIRECTORY -> true;
      default -> false;
    };
  }

  private static String key(String name) {
    return name.substring(USER.length());
  }
}
