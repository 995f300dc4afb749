package shunt.hadoop;

import static java.nio.file.StandardOpenOption.DELETE_ON_CLOSE;
import static java.nio.file.StandardOpenOption.READ;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.FileStore;
import java.nio.file.Files;
import java.nio.file.NotDirectoryException;
import java.nio.file.Path;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import shunt.Names;

/** The local directory for files that are being written. They have no name there. */
final class Stage {
  private final Path directory;
  private final Set<FileChannel> large = ConcurrentHashMap.newKeySet();
  private volatile FileStore disk;

  Stage(Path directory) throws IOException {
    this.directory = directory.toRealPath();
    if (!Files.isDirectory(this.directory)) {
      throw new NotDirectoryException(Names.of(directory));
    }
  }

  FileChannel newFile() throws IOException {
    try {
      return FileChannel.open(
          Files.createTempFile(directory, "shunt", null), READ, WRITE, DELETE_ON_CLOSE);
    } catch (IOException e) {
      // Its error number would seem to be about the program's own file.
      throw new IOException("cannot stage a file in " + this, e);
    }
  }

  void release(FileChannel file) throws IOException {
    large.remove(file);
    file.close();
  }

  /**
   * Whether a large file should give up its {@code staged} bytes, so that each large file has a
   * {@code reserve} to go on with. One that has less than is free never does.
   */
  boolean isCrowded(FileChannel file, long staged, long reserve) throws IOException {
    large.add(file);
    return room() < Math.min(staged, reserve * large.size());
  }

  long room() throws IOException {
    if (disk == null) {
      disk = Files.getFileStore(directory);
    }
    return disk.getUsableSpace();
  }

  @Override
  public String toString() {
    return Names.of(directory);
  }
}
