package shunt.nio;

import java.io.IOException;
import java.nio.file.DirectoryStream;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributes;

/** What zipfs knows about a directory, but does not tell. */
final class ZipDirectories {
  private ZipDirectories() {}

  static boolean isInZip(Path path) {
    return path.getFileSystem().provider().getScheme().equals("jar");
  }

  /**
   * Whether a change of mode or time would make zipfs forget what is in the directory. The first
   * change to one that came from the archive replaces its node with one that has no children.
   */
  static boolean isFragile(Path path) throws IOException {
    if (!isInZip(path) || path.getFileSystem().isReadOnly()) {
      return false;
    }
    // A node that zipfs has made or replaced is its own attributes. The others' are read anew.
    BasicFileAttributes first = Files.readAttributes(path, BasicFileAttributes.class);
    return first.isDirectory() && first != Files.readAttributes(path, BasicFileAttributes.class);
  }

  /** A directory may exist only in its entries' names, and the root's entry is never saved. */
  static boolean hasEntry(Path directory) throws IOException {
    try {
      Files.newInputStream(directory).close();
    } catch (NoSuchFileException implied) {
      return false;
    } catch (FileSystemException expected) {
      // zipfs has found the entry, and will not read a directory.
    }
    return directory.getParent() != null;
  }

  static boolean isEmpty(Path directory) throws IOException {
    try (DirectoryStream<Path> entries = Files.newDirectoryStream(directory)) {
      return !entries.iterator().hasNext();
    }
  }
}
