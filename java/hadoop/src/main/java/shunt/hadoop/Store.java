package shunt.hadoop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.hadoop.fs.Options.OpenFileOptions.FS_OPTION_OPENFILE_READ_POLICY;
import static org.apache.hadoop.fs.Options.OpenFileOptions.FS_OPTION_OPENFILE_READ_POLICY_RANDOM;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.fs.CommonPathCapabilities;
import org.apache.hadoop.fs.EtagSource;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Options;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RemoteIterator;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.util.functional.FutureIO;
import shunt.Attributes;
import shunt.Errno;
import shunt.ErrnoException;
import shunt.hadoop.StoreErrors.Action;
import shunt.hadoop.StoreErrors.Query;
import shunt.hadoop.Version.Detail;

/** Any Hadoop file system, through the calls that all have. Subclasses know one kind better. */
class Store {
  static final int PERMISSION_BITS = 01777;
  static final int STREAM_BUFFER = 64 * 1024;

  /** The coarsest clock that a store uses for modification times. */
  static final Duration CLOCK_TICK = Duration.ofSeconds(2);

  /** An older lock is a killed mount's. */
  private static final Duration LONGEST_LOCK = Duration.ofSeconds(20);

  final FileSystem files;

  /** This mount's unfinished uploads and its locks, which its listings leave out. */
  private final Set<Path> temporaries = ConcurrentHashMap.newKeySet();

  private final Departures<Path> finished = new Departures<>();

  Store(FileSystem files) {
    this.files = files;
  }

  /** Hadoop's own way would take a name with a colon for a URI. */
  static Path child(Path directory, String relative) {
    URI uri = directory.toUri();
    String base = uri.getPath();
    return new Path(
        uri.getScheme(), uri.getAuthority(), base + (base.endsWith("/") ? "" : "/") + relative);
  }

  /** Where a name that exists really is. */
  Place locate(Path path) throws IOException {
    return new Place(files, path);
  }

  /** The same for a name that need not exist. */
  Place locateName(Path path) throws IOException {
    return locate(path.getParent()).child(path.getName());
  }

  /** Null if there is nothing. */
  final Version find(Path path) throws IOException {
    return find(path, false);
  }

  /** The same, with a guess that may save requests. */
  Version find(Path path, boolean expectsDirectory) throws IOException {
    try {
      return describe(path, files.getFileStatus(path));
    } catch (FileNotFoundException e) {
      return null;
    }
  }

  final Version get(Path path) throws IOException {
    Version found = find(path);
    if (found == null) {
      throw Errno.ENOENT.exception(path.toString());
    }
    return found;
  }

  final List<Version> list(Path directory, int limit) throws IOException {
    List<Version> entries = new ArrayList<>();
    try (Departures<Path>.Watch watch = finished.watch()) {
      for (var rest = entries(directory); entries.size() < limit && rest.hasNext(); ) {
        FileStatus status = rest.next();
        String name = status.getPath().getName();
        Path path = child(directory, name);
        if (!name.isEmpty() && !temporaries.contains(path) && !watch.departed.contains(path)) {
          Version entry = status.isSymlink() ? find(path) : describeListed(path, status);
          if (entry != null) {
            entries.add(entry);
          }
        }
      }
    }
    return entries;
  }

  private void stopHiding(Path temporary) {
    finished.announce(temporary);
    temporaries.remove(temporary);
  }

  RemoteIterator<? extends FileStatus> entries(Path directory) throws IOException {
    return files.listStatusIterator(directory);
  }

  Version describeListed(Path path, FileStatus status) throws IOException {
    try {
      return describe(path, status);
    } catch (FileNotFoundException gone) {
      return null;
    }
  }

  /** Whether a status may be of a file on local disk. */
  boolean mayBeLocal(FileStatus status) {
    return true;
  }

  Version describe(Path path, FileStatus given) throws IOException {
    Place place = mayBeLocal(given) ? locate(path) : null;
    FileStatus status = place != null && place.isLocal() ? place.localStatus() : given;
    Attributes attributes = attributes(status);
    String etag = status instanceof EtagSource source ? source.getEtag() : null;
    if (etag != null && !etag.isEmpty()) {
      return new Version(path, attributes, etag, etag, Detail.FULL, status);
    }
    String tag = sizeAndTime(status);
    boolean settled =
        status.getModificationTime() > 0
            && attributes.modified().isBefore(Instant.now().minus(CLOCK_TICK));
    return new Version(
        path, attributes, tag, tag, settled ? Detail.FULL : Detail.UNSETTLED, status);
  }

  private static String sizeAndTime(FileStatus status) {
    return status.getLen() + " " + status.getModificationTime();
  }

  /** Whether nothing but its size and time tell this file from another. */
  static boolean isKnownByTime(Version version) {
    return version.status != null && version.identity.equals(sizeAndTime(version.status));
  }

  static Attributes attributes(FileStatus status) {
    Instant modified = Instant.ofEpochMilli(status.getModificationTime());
    Instant accessed =
        status.getAccessTime() > 0 ? Instant.ofEpochMilli(status.getAccessTime()) : modified;
    return (status.isDirectory()
            ? Attributes.directory()
            : Attributes.file(Math.max(0, status.getLen())))
        .withPermissions(status.getPermission().toShort() & PERMISSION_BITS)
        .withTimes(accessed, modified, modified);
  }

  /** Whether a file that has lost its name is still in the store, under another. */
  boolean survives(Version version) throws IOException {
    return false;
  }

  Source open(Version version) {
    return (offset, parts) -> {
      verified(
          version,
          () -> {
            try (FSDataInputStream in =
                FutureIO.awaitFuture(
                    files
                        .openFile(version.path)
                        .withFileStatus(version.status)
                        .opt(FS_OPTION_OPENFILE_READ_POLICY, FS_OPTION_OPENFILE_READ_POLICY_RANDOM)
                        .build())) {
              in.seek(offset);
              for (byte[] part : parts) {
                in.readFully(part);
              }
            }
          });
      return version;
    };
  }

  /** Runs what reaches a file by its name, and then makes sure that it was this file. */
  final void verified(Version version, Action use) throws IOException {
    try {
      use.run();
    } catch (IOException e) {
      requireCurrent(version);
      throw e;
    }
    requireCurrent(version);
  }

  final Version requireCurrent(Version version) throws IOException {
    Version now = find(version.path);
    if (now == null || !now.continues(version) || now.size() < version.size()) {
      throw StoreErrors.changed(version.path);
    }
    return now;
  }

  /** Whether a directory is more than the start of its files' names. */
  boolean hasDirectories() {
    return true;
  }

  /** Whether a new file may wait for its first upload, because the store shows none before. */
  boolean defersCreation() {
    return false;
  }

  /** How much local disk the client may take for one upload. */
  long uploadBuffers() {
    return 0;
  }

  /** Stores an empty file; {@code EEXIST} if the name is taken. */
  Version create(Path path, int permissions) throws IOException {
    try {
      Place place = locateName(path);
      if (place.isLocal()) {
        place.createLocal();
        place.setLocalPermissions(permissions);
      } else {
        startFile(path, permissions, false, null).close();
      }
    } catch (IOException e) {
      throw find(path) != null ? Errno.EEXIST.exception() : e;
    }
    return get(path);
  }

  /** Replacing a file takes only its directory's permission, so the file's own is asked for. */
  void requireWritable(Path path) throws IOException {}

  boolean appends(Version current) throws IOException {
    return files.hasPathCapability(current.path, CommonPathCapabilities.FS_APPEND);
  }

  Upload append(Version current) throws IOException {
    return new Upload(files.append(current.path, STREAM_BUFFER), () -> appended(current), () -> {});
  }

  Version appended(Version before) throws IOException {
    return get(before.path);
  }

  /** Starts a file that others see, in place of the old one, only once it is whole. */
  Upload replace(Upload.Target target) throws IOException {
    Path path = target.path();
    FileStatus old = target.current() == null ? null : target.current().status;
    if (files.hasPathCapability(path, CommonPathCapabilities.ABORTABLE_STREAM)) {
      // Such a stream shows nothing until it is closed.
      return new Upload(
          startFile(path, target.permissions(), true, old), () -> get(path), () -> {});
    }
    String name = ".shunt-" + UUID.randomUUID();
    Path temporary = child(path.getParent(), name);
    Query<Version> publish =
        () -> {
          inherit(temporary, target);
          try {
            moveOver(temporary, path);
          } catch (IOException e) {
            Version now = find(path);
            if (now != null && (now.size() > 0 || old == null || old.getLen() == 0)) {
              throw e;
            }
            // The store has deleted the old file first, and a writer may have made the name anew.
            moveOverOrKeep(temporary, path);
          }
          stopHiding(temporary);
          return get(path);
        };
    Action discard =
        () -> {
          try {
            if (temporaries.contains(temporary)) {
              files.delete(temporary, false);
            }
          } finally {
            stopHiding(temporary);
          }
        };
    temporaries.add(temporary);
    try {
      return new Upload(startFile(temporary, target.permissions(), false, old), publish, discard);
    } catch (IOException | RuntimeException e) {
      stopHiding(temporary);
      throw e;
    }
  }

  private void moveOverOrKeep(Path temporary, Path path) throws IOException {
    try {
      moveOver(temporary, path);
    } catch (IOException e) {
      // It is the only copy, so it must not be discarded.
      stopHiding(temporary);
      throw new IOException(path + " is left as " + temporary.getName(), e);
    }
  }

  /**
   * Finishes an upload that must replace nothing but {@code expected}. Of two mounts that try at
   * once, one gets {@code ESTALE}, because only one can create the lock beside the file.
   */
  Version finishOver(Version expected, Upload upload) throws IOException {
    Path path = expected.path;
    Path lock = lockOf(path);
    Version left = find(lock);
    if (left != null && left.attributes.modified().isBefore(Instant.now().minus(LONGEST_LOCK))) {
      files.delete(lock, false);
    }
    temporaries.add(lock);
    try {
      takeLock(lock, path);
      try {
        Version now = find(path);
        if (now == null || !now.hasBytesOf(expected)) {
          throw StoreErrors.changed(path);
        }
        return upload.finish();
      } finally {
        StoreErrors.quietly(() -> files.delete(lock, false));
      }
    } finally {
      stopHiding(lock);
    }
  }

  private static Path lockOf(Path file) {
    return child(
        file.getParent(), ".shunt-" + UUID.nameUUIDFromBytes(file.getName().getBytes(UTF_8)));
  }

  /** Whether another mount is at it. Some stores have no file meanwhile. */
  final boolean isBeingReplaced(Path file) throws IOException {
    return find(lockOf(file)) != null;
  }

  private void takeLock(Path lock, Path file) throws IOException {
    try {
      Place place = locateName(lock);
      if (place.isLocal()) {
        place.createLocal();
      } else {
        files.create(lock, false).close();
      }
    } catch (IOException e) {
      throw StoreErrors.is(e, Errno.EEXIST) || StoreErrors.is(e, Errno.EBUSY)
          ? StoreErrors.changed(file)
          : e;
    }
  }

  /** Gives a finished upload what else the file that it will replace has. */
  void inherit(Path temporary, Upload.Target target) throws IOException {}

  void moveOver(Path file, Path to) throws IOException {
    move(file, to, Options.Rename.OVERWRITE);
  }

  private void move(Path from, Path to, Options.Rename mode) throws IOException {
    Place source = locateName(from);
    Place target = locateName(to);
    if (!source.files().getUri().equals(target.files().getUri())) {
      throw Errno.EXDEV.exception();
    }
    source.moveTo(target, mode);
  }

  private FSDataOutputStream startFile(
      Path path, int permissions, boolean overwrite, FileStatus old) throws IOException {
    boolean inherits = old != null && old.getReplication() > 0 && old.getBlockSize() > 0;
    Place place = locateName(path);
    FileSystem writer = place.hasChecksums() ? place.raw() : files;
    FSDataOutputStream stream =
        writer.create(
            place.hasChecksums() ? place.path() : path,
            permission(permissions),
            overwrite,
            STREAM_BUFFER,
            inherits ? old.getReplication() : files.getDefaultReplication(path),
            inherits ? old.getBlockSize() : files.getDefaultBlockSize(path),
            null);
    try {
      undoUmask(path, permissions);
      return stream;
    } catch (IOException | RuntimeException e) {
      try (stream) {
        throw e;
      }
    }
  }

  void createDirectory(Path path, int permissions) throws IOException {
    if (files.exists(path) || !files.mkdirs(path, permission(permissions))) {
      throw Errno.EEXIST.exception();
    }
    undoUmask(path, permissions);
  }

  /** The kernel has applied the caller's umask, and Hadoop applies its own on top. */
  private void undoUmask(Path path, int permissions) throws IOException {
    FsPermission wanted = permission(permissions);
    if (!wanted.applyUMask(FsPermission.getUMask(files.getConf())).equals(wanted)) {
      files.setPermission(path, wanted);
    }
  }

  final void delete(Path path) throws IOException {
    explainingNonEmpty(
        path,
        () -> {
          if (!files.delete(path, false)) {
            throw (files.exists(path) ? Errno.EPERM : Errno.ENOENT).exception();
          }
        });
  }

  void rename(Version from, Path to, boolean replace) throws IOException {
    if (replace && !from.isDirectory()) {
      moveOver(from.path, to);
    } else {
      explainingNonEmpty(
          to, () -> move(from.path, to, replace ? Options.Rename.OVERWRITE : Options.Rename.NONE));
    }
  }

  /** Most stores say that a directory has entries only in the text of a plain IOException. */
  private void explainingNonEmpty(Path path, Action removal) throws IOException {
    try {
      StoreErrors.perform(removal);
    } catch (IOException e) {
      throw !(e instanceof ErrnoException) && hasEntries(path) ? Errno.ENOTEMPTY.exception() : e;
    }
  }

  final boolean hasEntries(Path path) throws IOException {
    try {
      return files.getFileStatus(path).isDirectory() && files.listStatusIterator(path).hasNext();
    } catch (FileNotFoundException e) {
      return false;
    }
  }

  /** Hadoop lets a store ignore this and the next call, so each looks at what has come of it. */
  Version setPermissions(Path path, int permissions) throws IOException {
    files.setPermission(path, permission(permissions));
    Version changed = get(path);
    // Not every store has the sticky bit.
    if (((changed.attributes.permissions() ^ permissions) & 0777) != 0) {
      throw StoreErrors.refusal(path, "the store does not keep permissions");
    }
    return changed;
  }

  Version setTimes(Path path, Optional<Instant> accessed, Optional<Instant> modified)
      throws IOException {
    files.setTimes(path, millis(modified), millis(accessed));
    Version changed = get(path);
    if (modified.isPresent()
        && Duration.between(modified.get(), changed.attributes.modified())
                .abs()
                .compareTo(CLOCK_TICK)
            > 0) {
      throw StoreErrors.refusal(path, "the store does not keep the time that it is given");
    }
    return changed;
  }

  /** Releases what this object has made. The Hadoop client stays open. */
  void close() throws IOException {}

  private static long millis(Optional<Instant> time) {
    return time.map(Instant::toEpochMilli).orElse(-1L);
  }

  private static FsPermission permission(int permissions) {
    return new FsPermission((short) (permissions & PERMISSION_BITS));
  }
}
