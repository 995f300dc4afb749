package shunt.hadoop;

import static shunt.hadoop.StoreErrors.ask;
import static shunt.hadoop.StoreErrors.perform;

import java.io.IOException;
import java.util.Optional;
import shunt.Attributes;
import shunt.Buffer;
import shunt.Handle;

/** One open of a stored file. */
final class StoreHandle implements Handle {
  final StoredFile file;
  private final OpenFiles table;
  private final DirectoryPrefetch directories;
  private final boolean writes;

  /** Whether nothing changes behind the mount. */
  private final boolean alone;

  private volatile boolean announced;
  private volatile boolean depends;

  StoreHandle(
      StoredFile file,
      OpenFiles table,
      DirectoryPrefetch directories,
      boolean writes,
      boolean alone) {
    this.file = file;
    this.table = table;
    this.directories = directories;
    this.writes = writes;
    this.alone = alone;
  }

  /** From now on it must not see another file in place of this one. */
  void dependOnBytes() {
    depends = true;
    file.addDependents(1);
  }

  /** Tells the prefetcher, once, that the file is being read. */
  void announce(Version version) {
    if (!announced && !writes && version != null) {
      announced = true;
      directories.reading(version);
    }
  }

  @Override
  public void read(Buffer into, long offset) throws IOException {
    announce(file.version());
    perform(() -> file.read(into, offset, alone));
  }

  @Override
  public void write(Buffer data, long offset) throws IOException {
    file.write(data, offset);
  }

  @Override
  public void append(Buffer data, long knownEnd) throws IOException {
    file.write(data, -1);
  }

  @Override
  public void truncate(long size) throws IOException {
    file.truncate(size);
  }

  @Override
  public boolean needsFlush() {
    return writes;
  }

  @Override
  public void flush() throws IOException {
    file.flush();
  }

  @Override
  public void sync(boolean dataOnly) throws IOException {
    file.sync();
  }

  @Override
  public boolean isDetached() {
    return file.isDetached();
  }

  @Override
  public Optional<Attributes> openedAttributes() {
    Attributes unstored = file.unstored();
    return Optional.of(unstored != null ? unstored : file.version().attributes);
  }

  @Override
  public Optional<Attributes> attributes() throws IOException {
    return Optional.of(ask(file::attributes));
  }

  @Override
  public void close() throws IOException {
    if (depends) {
      file.addDependents(-1);
    }
    try {
      if (writes) {
        file.writerClosed();
      }
    } finally {
      table.release(file);
    }
  }
}
