package shunt.hadoop;

import static shunt.hadoop.StoreErrors.ask;
import static shunt.hadoop.StoreErrors.perform;

import java.io.Closeable;
import java.io.IOException;
import java.nio.file.NoSuchFileException;
import java.nio.file.NotDirectoryException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FsStatus;
import org.apache.hadoop.fs.Path;
import shunt.Attributes;
import shunt.Caller;
import shunt.Errno;
import shunt.FileType;
import shunt.Handle;
import shunt.Listing;
import shunt.MountOptions;
import shunt.Names;
import shunt.OpenFlags;
import shunt.PathFileSystem;
import shunt.Space;
import shunt.hadoop.Catalog.Known;
import shunt.hadoop.StoreErrors.Action;
import shunt.hadoop.StoreErrors.Query;
import shunt.hadoop.Surprise.Kind;

/**
 * Serves a directory of any Hadoop {@link FileSystem}, such as HDFS, S3 or Alluxio.
 *
 * <p>A file is written on local disk, and stored at {@code fsync} and {@code close}. They report
 * what went wrong, and when they return the file is complete for all of the store's clients. Reads
 * are prefetched, and may be cached on disk: see {@link StoreOptions}.
 *
 * <p>All files appear to be the mounter's. The store checks each call against the Hadoop user that
 * the {@code FileSystem} was made for.
 */
public final class HadoopFileSystem implements PathFileSystem, Closeable {
  /** S3A has it from the version on whose classes {@link S3Store} is built. */
  private static final String RECENT_S3A = "fs.option.create.in.close";

  private final Backend backend;
  private final Store store;
  private final Catalog catalog;
  private final OpenFiles open;
  private final Path root;
  private final Caller mounter = Caller.mounter();

  /** Whether nothing changes behind the mount. */
  private volatile boolean exclusive;

  private HadoopFileSystem(Backend backend, Path root) {
    this.backend = backend;
    this.root = root;
    store = backend.store();
    catalog = backend.catalog();
    open = new OpenFiles(backend);
  }

  /** With {@link StoreOptions#DEFAULT}. */
  public static HadoopFileSystem of(FileSystem store, Path directory) throws IOException {
    return of(store, directory, StoreOptions.DEFAULT);
  }

  /** The tree under {@code directory}. After unmounting, close it, and then {@code store}. */
  public static HadoopFileSystem of(FileSystem store, Path directory, StoreOptions options)
      throws IOException {
    Path root = Store.child(store.makeQualified(directory), "");
    Store kind = kindOf(store, root);
    Version found = kind.find(root, true);
    if (found == null) {
      throw new NoSuchFileException(directory.toString());
    }
    if (!found.isDirectory()) {
      throw new NotDirectoryException(directory.toString());
    }
    return new HadoopFileSystem(Backend.of(kind, options), root);
  }

  /** A store's classes are loaded only for that store, since its jars may be absent. */
  private static Store kindOf(FileSystem files, Path root) throws IOException {
    String scheme = files.getUri().getScheme();
    if (HdfsStore.SCHEMES.contains(scheme)) {
      return new HdfsStore(files);
    } else if (scheme.equals("alluxio")) {
      return AlluxioStore.of(files);
    } else if (files.getClass().getName().endsWith(".S3AFileSystem")
        && files.hasPathCapability(root, RECENT_S3A)) {
      return S3Store.of(files, root);
    }
    return new Store(files);
  }

  private Path resolve(String path) throws IOException {
    if (!Names.isText(path)) {
      // Hadoop would turn each stray byte into '?'.
      throw Errno.EILSEQ.exception();
    }
    return Store.child(root, path.substring(1));
  }

  @Override
  public void mounted(MountOptions options) {
    catalog.setLifetime(options.lifetime().toNanos());
    exclusive = options.cache() == MountOptions.Cache.EXCLUSIVE;
  }

  @Override
  public void invalidate(String path) {
    Path changed = Store.child(root, path.substring(1));
    catalog.forgetTree(changed);
    catalog.entryChanged(changed, null);
  }

  @Override
  public Attributes attributes(String path) throws IOException {
    StoredFile file = open.get(path);
    if (file != null) {
      file.paceCaller();
    }
    Attributes unstored = file == null ? null : file.unstored();
    if (unstored != null) {
      return unstored;
    }
    Path location = resolve(path);
    Known known = ask(() -> backend.directories().lookUp(location));
    Attributes found = shown(path, known);
    if (found == null) {
      throw Errno.ENOENT.exception();
    }
    if (known.version() != null) {
      catalog.told(known.version());
    }
    return found;
  }

  /** What the kernel is told, given the store's answer; null if there is nothing. */
  private Attributes shown(String path, Known known) throws IOException {
    StoredFile file = open.get(path);
    if (file != null && !file.observe(known)) {
      return file.attributes();
    }
    if (known.version() == null) {
      return null;
    }
    return known.version().attributes.withAge(Duration.ofNanos(known.age()));
  }

  @Override
  public void list(String path, Listing listing) throws IOException {
    String prefix = path.equals("/") ? path : path + "/";
    long start = System.nanoTime();
    // In the order in which lookups are expected.
    Map<String, Known> entries = new TreeMap<>();
    List<StoredFile> used;
    try (Departures<StoredFile>.Watch closed = open.closing.watch()) {
      for (Known entry : ask(() -> backend.directories().list(resolve(path), Integer.MAX_VALUE))) {
        entries.putIfAbsent(entry.version().path.getName(), entry);
      }
      used = new ArrayList<>(open.below(path));
      used.addAll(closed.departed);
    }
    for (Map.Entry<String, Known> entry : entries.entrySet()) {
      Known known = entry.getValue();
      if (known.isListedOnly()) {
        listing.add(entry.getKey(), known.version().attributes.type());
      } else {
        listing.add(entry.getKey(), shown(prefix + entry.getKey(), known));
      }
    }
    // A store lacks a file that is new, and may miss one while it is replaced.
    used.stream()
        .filter(file -> file.name.startsWith(prefix) && file.hasExistedSince(start))
        .map(file -> file.name.substring(prefix.length()))
        .filter(name -> !name.contains("/") && !entries.containsKey(name))
        .distinct()
        .forEach(name -> listing.add(name, FileType.FILE));
  }

  @Override
  public Handle open(String path, OpenFlags flags) throws IOException {
    Path location = resolve(path);
    boolean repeated = catalog.takeReturn();
    StoreHandle handle = acquire(path, location, flags.writes());
    return prepared(
        handle,
        flags,
        () -> {
          if (handle.file.unstored() != null) {
            return;
          }
          Known known =
              flags.writes() ? forWriting(location, repeated) : forReading(handle, location);
          boolean gone =
              handle.file.observe(known)
                  && (known.version() == null
                      || known.version().isDirectory()
                      || handle.isDetached());
          Kind harmful = leastHarmful(flags, repeated);
          // There each append of another client looks like a replacement.
          boolean indifferent =
              onlyAppends(flags) && known.version() != null && Store.isKnownByTime(known.version());
          if (gone
              || (!exclusive
                  && !indifferent
                  && catalog.lifetime() > 0
                  && catalog.sendsBack(location, harmful, repeated))) {
            // The kernel has another file or size in mind, and on this looks the name up again.
            throw Errno.ESTALE.exception();
          }
          if (flags.writes()) {
            store.requireWritable(location);
          }
        });
  }

  private static boolean onlyAppends(OpenFlags flags) {
    return flags.appends() && !flags.reads();
  }

  /** An editor that goes by an old size overwrites what another client has added. */
  private static Kind leastHarmful(OpenFlags flags, boolean repeated) {
    if (!flags.writes() || flags.appends()) {
      return Kind.REPLACED;
    }
    return repeated ? Kind.CHANGED : Kind.UNKNOWN;
  }

  /** The second attempt takes what the kernel has just been told, so a busy file opens too. */
  private Known forWriting(Path location, boolean repeated) throws IOException {
    return repeated ? catalog.get(location) : catalog.fetch(location);
  }

  /** A version that can be read: one that has been replaced would fail only at the first read. */
  private Known forReading(StoreHandle handle, Path location) throws IOException {
    Known known = catalog.peek(location);
    if (known == null) {
      return catalog.fetch(location);
    }
    Version version = known.version();
    if (exclusive) {
      return known;
    }
    boolean kernelMayHaveIt = catalog.lifetime() > 0 && catalog.wasRead(location);
    if (Blocks.count(version) == 1 && !kernelMayHaveIt) {
      handle.announce(version);
      try {
        backend.downloads().loadStart(version);
        return known;
      } catch (IOException e) {
        if (!StoreErrors.isStale(e)) {
          throw e;
        }
      }
    }
    return catalog.fetch(location);
  }

  @Override
  public Handle create(String path, int permissions, OpenFlags flags) throws IOException {
    StoreHandle handle = acquire(path, resolve(path), true);
    return prepared(
        handle, flags, () -> handle.file.create(permissions & Store.PERMISSION_BITS, flags));
  }

  private StoreHandle acquire(String path, Path location, boolean writes) throws IOException {
    StoredFile file = open.acquire(path, location);
    file.opened(writes);
    return new StoreHandle(file, open, backend.directories(), writes, exclusive);
  }

  private static Handle prepared(StoreHandle handle, OpenFlags flags, Action preparation)
      throws IOException {
    try {
      perform(preparation);
      if (!onlyAppends(flags)) {
        handle.dependOnBytes();
      }
      return handle;
    } catch (IOException | RuntimeException e) {
      try (handle) {
        throw e;
      }
    }
  }

  /** {@code O_TRUNC} comes by name, and must not show other clients an empty file. */
  @Override
  public void truncate(String path, long size) throws IOException {
    StoredFile file = open.get(path);
    if (file == null || !file.truncateForOpener(size)) {
      PathFileSystem.super.truncate(path, size);
    }
  }

  @Override
  public void createDirectory(String path, int permissions) throws IOException {
    Path directory = resolve(path);
    changingName(
        directory, () -> store.createDirectory(directory, permissions & Store.PERMISSION_BITS));
  }

  @Override
  public void delete(String path) throws IOException {
    Path location = resolve(path);
    StoredFile file = open.get(path);
    removing(
        file,
        () -> {
          if (file == null || file.isInStore()) {
            changingName(location, () -> store.delete(location));
          }
        });
  }

  @Override
  public void deleteDirectory(String path) throws IOException {
    Path directory = resolve(path);
    requireNoNewFiles(path);
    changingName(directory, () -> store.delete(directory));
  }

  /** The store does not know of them yet. */
  private void requireNoNewFiles(String directory) throws IOException {
    if (open.below(directory).stream().anyMatch(file -> file.unstored() != null)) {
      throw Errno.ENOTEMPTY.exception();
    }
  }

  private void removing(StoredFile file, Action removal) throws IOException {
    if (file == null) {
      removal.run();
    } else {
      file.outlive(removal);
      open.remove(file);
    }
  }

  private void changingName(Path path, Action change) throws IOException {
    try {
      perform(change);
    } finally {
      catalog.entryChanged(path, null);
    }
  }

  @Override
  public void rename(String from, String to, boolean replace) throws IOException {
    Path source = resolve(from);
    Path target = resolve(to);
    StoredFile victim = open.get(to);
    if (victim != null && !replace) {
      throw Errno.EEXIST.exception();
    }
    requireNoNewFiles(to);
    List<StoredFile> moving = new ArrayList<>(open.below(from));
    Stream.ofNullable(open.get(from)).forEach(moving::add);
    whileSettled(
        moving,
        () -> {
          removing(victim, () -> move(source, target, replace));
          for (StoredFile file : moving) {
            open.move(file, to + file.name.substring(from.length()));
            file.movedTo(resolve(file.name));
          }
          for (StoredFile file : moving) {
            file.became(catalog.fetch(resolve(file.name)).version());
          }
        });
  }

  private void move(Path source, Path target, boolean replace) throws IOException {
    Version version = catalog.get(source).version();
    if (version == null) {
      throw Errno.ENOENT.exception();
    }
    try {
      changingName(
          source, () -> changingName(target, () -> store.rename(version, target, replace)));
    } finally {
      if (version.isDirectory()) {
        catalog.forgetTree(source);
        catalog.forgetTree(target);
      }
    }
  }

  /** Runs {@code change} with the files stored, and their users held off. */
  private static void whileSettled(List<StoredFile> files, Action change) throws IOException {
    StoredFile.exclusively(
        files,
        () -> {
          for (StoredFile file : files) {
            file.settle();
          }
          change.run();
        });
  }

  @Override
  public void setPermissions(String path, int permissions) throws IOException {
    int bits = permissions & Store.PERMISSION_BITS;
    StoredFile file = open.get(path);
    Attributes unstored = file == null ? null : file.unstored();
    if (unstored == null || unstored.permissions() != bits) {
      change(path, () -> store.setPermissions(resolve(path), bits));
    }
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
    change(path, () -> store.setTimes(resolve(path), accessed, modified));
  }

  /** Storing a draft later would undo the change. */
  private void change(String path, Query<Version> change) throws IOException {
    Path location = resolve(path);
    List<StoredFile> files = Stream.ofNullable(open.get(path)).toList();
    whileSettled(
        files,
        () -> {
          Version held = files.isEmpty() ? null : files.get(0).version();
          // Such a file will look like another once it has a new time.
          Version before = held != null && Store.isKnownByTime(held) ? store.find(location) : null;
          Version changed = null;
          try {
            changed = change.run();
          } finally {
            catalog.changed(location, changed);
          }
          for (StoredFile file : files) {
            if (before != null && before.isSameAs(held) && changed.size() == held.size()) {
              file.retimed(changed);
            } else {
              file.became(changed);
            }
          }
        });
  }

  @Override
  public Space space() throws IOException {
    FsStatus status = ask(() -> store.files.getStatus(root));
    return Space.of(status.getCapacity(), status.getRemaining());
  }

  /** Stops prefetching, and frees the disk cache for another mount. The store stays open. */
  @Override
  public void close() throws IOException {
    try (Closeable last = store::close) {
      backend.downloads().close();
    }
  }
}
