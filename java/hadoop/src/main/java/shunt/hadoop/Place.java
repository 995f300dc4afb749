package shunt.hadoop;

import static java.nio.file.StandardCopyOption.ATOMIC_MOVE;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.nio.file.AtomicMoveNotSupportedException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.attribute.FileTime;
import java.util.Map;
import org.apache.hadoop.fs.ChecksumFileSystem;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.Options;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import shunt.Errno;

/**
 * A name in the file system that really has it, for what Hadoop would do in several steps.
 *
 * <p>A file and the checksums beside it cannot be replaced at once, and wrong ones make it
 * unreadable for good. So a file that is written or renamed gets none, which Hadoop allows.
 */
record Place(FileSystem files, Path path) {
  Place child(String name) {
    return new Place(files, Store.child(path, name));
  }

  boolean hasChecksums() {
    return files instanceof ChecksumFileSystem;
  }

  /** The file system without the checksums. */
  FileSystem raw() {
    return files instanceof ChecksumFileSystem summed ? summed.getRawFileSystem() : files;
  }

  boolean isLocal() {
    return raw() instanceof RawLocalFileSystem && raw().getUri().getScheme().equals("file");
  }

  private java.nio.file.Path local() {
    return ((RawLocalFileSystem) raw()).pathToFile(path).toPath();
  }

  /** In one call. Hadoop's several may each meet another file, and its {@code ls} none. */
  FileStatus localStatus() throws IOException {
    Map<String, Object> stat;
    try {
      stat =
          Files.readAttributes(
              local(), "unix:size,isDirectory,mode,lastModifiedTime,lastAccessTime");
    } catch (NoSuchFileException e) {
      throw new FileNotFoundException(path.toString());
    }
    return new FileStatus(
        (long) stat.get("size"),
        (boolean) stat.get("isDirectory"),
        0,
        0,
        ((FileTime) stat.get("lastModifiedTime")).toMillis(),
        ((FileTime) stat.get("lastAccessTime")).toMillis(),
        new FsPermission((short) ((int) stat.get("mode") & Store.PERMISSION_BITS)),
        null,
        null,
        path);
  }

  /** Hadoop would look first, and then empty what another client has made meanwhile. */
  void createLocal() throws IOException {
    Files.createFile(local());
  }

  void setLocalPermissions(int permissions) throws IOException {
    Files.setAttribute(local(), "unix:mode", permissions);
  }

  void moveTo(Place target, Options.Rename mode) throws IOException {
    if (!(hasChecksums() || isLocal()) || files.getFileStatus(path).isDirectory()) {
      FileUtil.rename(files, path, target.path, mode);
      return;
    }
    if (mode == Options.Rename.NONE && files.exists(target.path)) {
      throw Errno.EEXIST.exception();
    }
    dropChecksums();
    target.dropChecksums();
    if (!isLocal()) {
      FileUtil.rename(raw(), path, target.path, mode);
      return;
    }
    try {
      Files.move(local(), target.local(), ATOMIC_MOVE);
    } catch (AtomicMoveNotSupportedException e) {
      throw Errno.EXDEV.exception();
    }
  }

  private void dropChecksums() throws IOException {
    if (hasChecksums()) {
      // Hadoop's own way to this name fails on a colon.
      Path sums = Store.child(path.getParent(), "." + path.getName() + ".crc");
      if (!raw().delete(sums, false) && raw().exists(sums)) {
        throw new IOException("cannot delete " + sums);
      }
    }
  }
}
