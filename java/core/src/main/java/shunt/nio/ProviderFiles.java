package shunt.nio;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.nio.file.StandardCopyOption.REPLACE_EXISTING;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributes;
import java.nio.file.attribute.FileTime;
import java.nio.file.attribute.PosixFileAttributeView;
import java.nio.file.attribute.PosixFileAttributes;
import java.nio.file.attribute.PosixFilePermission;
import java.time.Instant;
import java.util.EnumSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import shunt.Attributes;
import shunt.Caller;
import shunt.Errno;
import shunt.FileType;
import shunt.Handle;
import shunt.Names;
import shunt.OpenFlags;

/** Any provider but the default one. Names are text, and all files belong to the mounter. */
final class ProviderFiles extends NioFileSystem {
  private static final List<PosixFilePermission> FROM_HIGHEST_BIT =
      List.of(PosixFilePermission.values());

  private final Caller mounter = Caller.mounter();

  /** Changed only under this object's lock, which is taken before any file's. */
  private final Map<Path, SharedFile> open = new ConcurrentHashMap<>();

  private final boolean countsLinks;

  private final Saver saver;

  ProviderFiles(Path root, Saver saver) {
    super(root);
    this.saver = saver;
    countsLinks = root.getFileSystem().supportedFileAttributeViews().contains("unix");
  }

  /** Null if the provider has no permission bits. */
  static PosixFileAttributeView posixView(Path file) {
    return file.getFileSystem().supportedFileAttributeViews().contains("posix")
        ? Files.getFileAttributeView(file, PosixFileAttributeView.class, NOFOLLOW_LINKS)
        : null;
  }

  @Override
  Path resolve(String path) throws IOException {
    Path file = root;
    for (String name : path.split("/", -1)) {
      if (!name.isEmpty()) {
        // A name that the provider would change, as zipfs does a backslash, could meet another.
        file = Names.isText(name) ? file.resolve(name) : null;
        if (file == null || !String.valueOf(file.getFileName()).equals(name)) {
          throw Errno.EILSEQ.exception();
        }
      }
    }
    return file;
  }

  @Override
  String text(Path path) {
    return path.toString().replace(path.getFileSystem().getSeparator(), "/");
  }

  @Override
  Attributes stat(Path file) throws IOException {
    // Asked first: a commit in between must not leave us with the size from before it.
    SharedFile shared = open.get(file);
    OptionalLong uncommitted = shared == null ? OptionalLong.empty() : shared.uncommittedSize();
    return storedAttributes(file, uncommitted);
  }

  private Attributes storedAttributes(Path file, OptionalLong uncommitted) throws IOException {
    Optional<Attributes> held = saver.held(file);
    if (held.isPresent()) {
      return held.get();
    }
    PosixFileAttributeView view = posixView(file);
    BasicFileAttributes basic =
        view != null
            ? view.readAttributes()
            : Files.readAttributes(file, BasicFileAttributes.class, NOFOLLOW_LINKS);
    Attributes attributes =
        basic.isDirectory()
            ? Attributes.directory()
            : basic.isSymbolicLink()
                ? Attributes.symlink(text(Files.readSymbolicLink(file)))
                : Attributes.file(uncommitted.orElse(basic.size()));
    if (view != null && attributes.type() != FileType.SYMLINK) {
      attributes = attributes.withPermissions(bits(((PosixFileAttributes) basic).permissions()));
    }
    if (countsLinks) {
      Map<String, Object> unix = Files.readAttributes(file, "unix:nlink,ino", NOFOLLOW_LINKS);
      attributes =
          attributes.withLinks(
              ((Number) unix.get("nlink")).intValue(), ((Number) unix.get("ino")).longValue());
    }
    Instant modified = instant(basic.lastModifiedTime(), Instant.EPOCH);
    return attributes.withTimes(instant(basic.lastAccessTime(), modified), modified, modified);
  }

  private static Instant instant(FileTime time, Instant otherwise) {
    return time == null ? otherwise : time.toInstant();
  }

  @Override
  public Handle open(String path, OpenFlags flags) throws IOException {
    if (flags.writes() && root.getFileSystem().isReadOnly()) {
      throw Errno.EROFS.exception();
    }
    return share(resolve(path));
  }

  @Override
  public Handle create(String path, int permissions, OpenFlags flags) throws IOException {
    return share(withPermissions(Files.createFile(resolve(path)), permissions));
  }

  private synchronized SharedFile share(Path file) {
    SharedFile shared =
        open.computeIfAbsent(file, path -> new SharedFile(path, saver, this::closed));
    shared.opens++;
    return shared;
  }

  private synchronized void closed(SharedFile shared) {
    if (--shared.opens == 0) {
      open.remove(shared.path(), shared);
      try {
        shared.closeChannel();
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
    }
  }

  @Override
  public void createDirectory(String path, int permissions) throws IOException {
    withPermissions(Files.createDirectory(resolve(path)), permissions);
  }

  @Override
  public void deleteDirectory(String path) throws IOException {
    saver.whileNotSaving(
        () -> {
          super.deleteDirectory(path);
          saver.removedDirectory(resolve(path));
        });
  }

  @Override
  public void syncDirectory(String path) throws IOException {
    saver.save();
  }

  @Override
  public void createSymlink(String path, String target) throws IOException {
    if (!Names.isText(target)) {
      throw Errno.EILSEQ.exception();
    }
    Files.createSymbolicLink(resolve(path), root.getFileSystem().getPath(target));
  }

  @Override
  public void createLink(String path, String existing) throws IOException {
    if (!countsLinks) {
      // The kernel would cache each name's bytes separately.
      throw Errno.EPERM.exception();
    }
    Files.createLink(resolve(path), resolve(existing));
  }

  @Override
  public synchronized void delete(String path) throws IOException {
    Path file = resolve(path);
    remove(file, () -> Files.delete(file));
    saver.changed(file);
  }

  @Override
  public synchronized void rename(String from, String to, boolean replace) throws IOException {
    Path source = resolve(from);
    Path target = resolve(to);
    if (!replace && Files.exists(target, NOFOLLOW_LINKS)) {
      throw Errno.EEXIST.exception();
    }
    saver.verify(source);
    List<SharedFile> moving =
        open.values().stream().filter(shared -> shared.path().startsWith(source)).toList();
    moveLocked(moving, source, target);
  }

  /** Holds the lock of every open file that moves, so that no write reopens it in between. */
  private void moveLocked(List<SharedFile> moving, Path source, Path target) throws IOException {
    if (moving.isEmpty()) {
      remove(target, () -> move(source, target));
      return;
    }
    SharedFile shared = moving.get(0);
    synchronized (shared) {
      shared.closeChannel();
      moveLocked(moving.subList(1, moving.size()), source, target);
      open.remove(shared.path());
      shared.movedTo(
          shared.path().equals(source) ? target : target.resolve(source.relativize(shared.path())));
      open.put(shared.path(), shared);
    }
  }

  private void remove(Path file, Change change) throws IOException {
    Change removal =
        () ->
            saver.whileNotSaving(
                () -> {
                  saver.removing(file);
                  change.run();
                });
    SharedFile shared = open.get(file);
    if (shared == null) {
      removal.run();
    } else if (countsLinks) {
      // Other names may lead to the same bytes, so a copy would not do.
      shared.outlive(removal);
    } else {
      shared.outliveAsCopy(removal);
    }
    open.remove(file);
  }

  private void move(Path source, Path target) throws IOException {
    // zipfs gives what it moves a new time, and often a new mode.
    Attributes before =
        ZipDirectories.isInZip(source) ? storedAttributes(source, OptionalLong.empty()) : null;
    if (Files.isDirectory(target, NOFOLLOW_LINKS)) {
      Files.delete(target);
    }
    try {
      Files.move(source, target, REPLACE_EXISTING);
    } catch (NoSuchFileException e) {
      if (!Files.isDirectory(source, NOFOLLOW_LINKS)) {
        throw e;
      }
      // In a zip file, a directory may exist only in its entries' names.
      Files.createDirectory(target);
    }
    saver.moved(source, target);
    if (before != null) {
      restore(target, before);
    }
    // zipfs "moves" a directory by creating an empty one.
    if (Files.isDirectory(source, NOFOLLOW_LINKS) && !Files.isSameFile(source, target)) {
      try (Stream<Path> children = Files.list(source)) {
        for (Path child : children.toList()) {
          move(child, target.resolve(child.getFileName()));
        }
      }
      Files.delete(source);
    }
  }

  @Override
  public void setPermissions(String path, int permissions) throws IOException {
    Path file = committed(path);
    if (posixView(file) == null && stat(file).permissions() != permissions) {
      throw Errno.EOPNOTSUPP.exception();
    }
    changeAttributes(
        file,
        old -> old.withPermissions(permissions & 0777),
        () -> applyPermissions(file, permissions));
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
    Path file = committed(path);
    changeAttributes(
        file,
        old -> {
          Instant time = modified.orElse(old.modified());
          return old.withTimes(accessed.orElse(old.accessed()), time, time);
        },
        () -> super.setTimes(path, accessed, modified));
  }

  /** Runs {@code change}, or if that is not safe has the saver hold its {@code effect}. */
  private void changeAttributes(Path file, UnaryOperator<Attributes> effect, Change change)
      throws IOException {
    if (!ZipDirectories.isFragile(file)) {
      if (!Files.isDirectory(file)) {
        saver.verify(file);
      }
      change.run();
    } else if (!ZipDirectories.hasEntry(file)) {
      throw Errno.EOPNOTSUPP.exception();
    } else if (!saver.hold(file, effect.apply(stat(file)))) {
      if (!ZipDirectories.isEmpty(file)) {
        throw Errno.EOPNOTSUPP.exception();
      }
      change.run();
    }
    saver.changed(file);
  }

  /** Commits first what would otherwise undo a change of attributes later. */
  private Path committed(String path) throws IOException {
    Path file = resolve(path);
    SharedFile shared = open.get(file);
    if (shared != null) {
      shared.flush();
    }
    return file;
  }

  private Path withPermissions(Path file, int bits) throws IOException {
    applyPermissions(file, bits);
    saver.changed(file);
    return file;
  }

  static void restore(Path file, Attributes attributes) throws IOException {
    Files.setLastModifiedTime(file, FileTime.from(attributes.modified()));
    applyPermissions(file, attributes.permissions());
  }

  private static void applyPermissions(Path file, int bits) throws IOException {
    PosixFileAttributeView view = posixView(file);
    if (view != null) {
      Set<PosixFilePermission> permissions = EnumSet.allOf(PosixFilePermission.class);
      permissions.removeIf(permission -> (bits & bit(permission)) == 0);
      view.setPermissions(permissions);
    }
  }

  private static int bits(Set<PosixFilePermission> permissions) {
    return permissions.stream().mapToInt(ProviderFiles::bit).sum();
  }

  private static int bit(PosixFilePermission permission) {
    return 0400 >> FROM_HIGHEST_BIT.indexOf(permission);
  }
}
