package shunt.hadoop;

import static shunt.hadoop.StoreErrors.ask;
import static shunt.hadoop.StoreErrors.perform;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.net.URI;
import java.nio.file.NotDirectoryException;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.stream.Stream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.FsStatus;
import org.apache.hadoop.fs.Options;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import shunt.Attributes;
import shunt.Caller;
import shunt.Errno;
import shunt.ErrnoException;
import shunt.Handle;
import shunt.Listing;
import shunt.Names;
import shunt.OpenFlags;
import shunt.PathFileSystem;
import shunt.Space;

/**
 * Serves a directory of any Hadoop {@link FileSystem}, such as HDFS or Alluxio.
 *
 * <p>Such stores only append. Writes that arrive out of order are put back in order, an overwrite
 * fails with {@code EOPNOTSUPP}, {@code close} reports what went wrong, and when it returns the
 * file is complete for all of the store's clients.
 *
 * <p>All files appear to be the mounter's. The store checks each call against the Hadoop user that
 * the {@code FileSystem} was made for.
 */
public final class HadoopFileSystem implements PathFileSystem {
  private static final int PERMISSION_BITS = 01777;

  private final FileSystem store;
  private final URI root;
  private final Caller mounter = Caller.mounter();

  /**
   * By path in the mount. Changed under its own lock, which is never held while the store is asked.
   */
  private final NavigableMap<String, StoredFile> open = new ConcurrentSkipListMap<>();

  private HadoopFileSystem(FileSystem store, Path root) {
    this.store = store;
    this.root = root.toUri();
  }

  /** The tree under {@code directory}. Closing {@code store}, after unmounting, is up to you. */
  public static HadoopFileSystem of(FileSystem store, Path directory) throws IOException {
    if (!store.getFileStatus(directory).isDirectory()) {
      throw new NotDirectoryException(directory.toString());
    }
    return new HadoopFileSystem(store, store.makeQualified(directory));
  }

  private Path resolve(String path) throws IOException {
    if (!Names.isText(path)) {
      // Hadoop would turn each stray byte into '?'.
      throw Errno.EILSEQ.exception();
    }
    String base = root.getPath();
    return new Path(
        root.getScheme(),
        root.getAuthority(),
        base.endsWith("/") ? base + path.substring(1) : base + path);
  }

  @Override
  public Attributes attributes(String path) throws IOException {
    // Asked first: a completion in between must not leave us with the size from before it.
    OptionalLong pending = pendingSize(path);
    return convert(ask(() -> store.getFileStatus(resolve(path))), pending);
  }

  @Override
  public void list(String path, Listing listing) throws IOException {
    String prefix = path.equals("/") ? path : path + "/";
    for (FileStatus status : ask(() -> store.listStatus(resolve(path)))) {
      String name = status.getPath().getName();
      listing.add(name, convert(status, pendingSize(prefix + name)));
    }
  }

  private OptionalLong pendingSize(String path) {
    StoredFile file = open.get(path);
    return file == null ? OptionalLong.empty() : file.pendingSize();
  }

  private static Attributes convert(FileStatus status, OptionalLong pendingSize) {
    Attributes attributes =
        status.isDirectory()
            ? Attributes.directory()
            : Attributes.file(pendingSize.orElse(status.getLen()));
    Instant modified = Instant.ofEpochMilli(status.getModificationTime());
    Instant accessed =
        status.getAccessTime() > 0 ? Instant.ofEpochMilli(status.getAccessTime()) : modified;
    return attributes
        .withPermissions(status.getPermission().toShort() & PERMISSION_BITS)
        .withTimes(accessed, modified, modified);
  }

  @Override
  public Handle open(String path, OpenFlags flags) throws IOException {
    StoredFile file = share(path);
    StreamHandle handle = new StreamHandle(file, flags.writes(), () -> release(file));
    // A reader is bound to the file as it is now, whatever happens to the name.
    return flags.writes() ? handle : prepared(handle, handle::refresh);
  }

  @Override
  public Handle create(String path, int permissions, OpenFlags flags) throws IOException {
    forget(path);
    StoredFile file = share(path);
    return prepared(
        new StreamHandle(file, true, () -> release(file)),
        () -> file.create(permission(permissions)));
  }

  private static Handle prepared(Handle handle, StoreErrors.Action preparation) throws IOException {
    try {
      perform(preparation);
      return handle;
    } catch (IOException | RuntimeException e) {
      try (handle) {
        throw e;
      }
    }
  }

  private StoredFile share(String path) throws IOException {
    Path resolved = resolve(path);
    synchronized (open) {
      StoredFile file = open.computeIfAbsent(path, key -> new StoredFile(store, resolved));
      if (file.opens++ == 0) {
        file.name = path;
      }
      return file;
    }
  }

  private void release(StoredFile file) throws IOException {
    synchronized (open) {
      if (file.opens > 1) {
        file.opens--;
        return;
      }
    }
    try {
      // What a mapping or a killed writer has left. The file stays shared until that is stored.
      file.settle();
    } finally {
      synchronized (open) {
        if (--file.opens == 0) {
          open.remove(file.name, file);
        }
      }
    }
  }

  /** Cuts the handles of a file that has gone off from its name. */
  private void forget(String path) {
    StoredFile gone;
    synchronized (open) {
      gone = open.remove(path);
    }
    if (gone != null) {
      gone.deleted();
    }
  }

  @Override
  public void createDirectory(String path, int permissions) throws IOException {
    Path directory = resolve(path);
    perform(
        () -> {
          if (store.exists(directory) || !store.mkdirs(directory, permission(permissions))) {
            throw Errno.EEXIST.exception();
          }
          undoUmask(store, directory, permission(permissions));
        });
  }

  /** The kernel has applied the caller's umask, and Hadoop applies its own on top. */
  static void undoUmask(FileSystem store, Path path, FsPermission wanted) throws IOException {
    if (!wanted.applyUMask(FsPermission.getUMask(store.getConf())).equals(wanted)) {
      store.setPermission(path, wanted);
    }
  }

  @Override
  public void delete(String path) throws IOException {
    whileSettled(
        filesAt(path),
        () -> {
          remove(path);
          forget(path);
        });
  }

  @Override
  public void deleteDirectory(String path) throws IOException {
    explainingNonEmpty(path, () -> remove(path));
  }

  private void remove(String path) throws IOException {
    if (!store.delete(resolve(path), false)) {
      throw (store.exists(resolve(path)) ? Errno.EPERM : Errno.ENOENT).exception();
    }
  }

  @Override
  public void rename(String from, String to, boolean replace) throws IOException {
    List<StoredFile> moving = filesAt(from);
    List<StoredFile> involved = Stream.concat(moving.stream(), filesAt(to).stream()).toList();
    Options.Rename mode = replace ? Options.Rename.OVERWRITE : Options.Rename.NONE;
    whileSettled(
        involved,
        () -> {
          explainingNonEmpty(to, () -> FileUtil.rename(store, resolve(from), resolve(to), mode));
          forget(to);
          for (StoredFile file : moving) {
            String name = to + file.name.substring(from.length());
            file.movedTo(resolve(name));
            synchronized (open) {
              if (open.remove(file.name, file)) {
                open.put(name, file);
              }
              file.name = name;
            }
          }
        });
  }

  /** The open files at or below a path. */
  private List<StoredFile> filesAt(String path) {
    // '0' is the character after '/'.
    Map<String, StoredFile> below = open.subMap(path + "/", path + "0");
    return Stream.concat(Stream.ofNullable(open.get(path)), below.values().stream()).toList();
  }

  /** Runs {@code change} with the files complete, and their writers held off. */
  private static void whileSettled(List<StoredFile> files, StoreErrors.Action change)
      throws IOException {
    if (files.isEmpty()) {
      perform(change);
      return;
    }
    StoredFile first = files.get(0);
    synchronized (first) {
      first.settle();
      whileSettled(files.subList(1, files.size()), change);
    }
  }

  /** Most stores say that a directory has entries only in the text of a plain IOException. */
  private void explainingNonEmpty(String path, StoreErrors.Action removal) throws IOException {
    try {
      perform(removal);
    } catch (IOException e) {
      throw !(e instanceof ErrnoException) && hasEntries(resolve(path))
          ? Errno.ENOTEMPTY.exception()
          : e;
    }
  }

  private boolean hasEntries(Path path) throws IOException {
    try {
      return store.getFileStatus(path).isDirectory() && store.listStatusIterator(path).hasNext();
    } catch (FileNotFoundException e) {
      return false;
    }
  }

  @Override
  public void setPermissions(String path, int permissions) throws IOException {
    change(path, () -> store.setPermission(resolve(path), permission(permissions)));
  }

  @Override
  public void setOwner(String path, int uid, int gid) throws IOException {
    if ((uid != -1 && uid != mounter.uid()) || (gid != -1 && gid != mounter.gid())) {
      throw Errno.EPERM.exception();
    }
  }

  @Override
  public void setTimes(String path, Optional<Instant> accessed, Optional<Instant> modified)
      throws IOException {
    change(path, () -> store.setTimes(resolve(path), millis(modified), millis(accessed)));
  }

  /** Completing a file later would undo the change. */
  private void change(String path, StoreErrors.Action change) throws IOException {
    whileSettled(Stream.ofNullable(open.get(path)).toList(), change);
  }

  @Override
  public Space space() throws IOException {
    FsStatus status = ask(() -> store.getStatus(resolve("/")));
    return Space.of(status.getCapacity(), status.getRemaining());
  }

  private static long millis(Optional<Instant> time) {
    return time.map(Instant::toEpochMilli).orElse(-1L);
  }

  private static FsPermission permission(int permissions) {
    return new FsPermission((short) (permissions & PERMISSION_BITS));
  }
}
