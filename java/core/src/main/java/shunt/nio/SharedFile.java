package shunt.nio;

import static java.nio.file.StandardOpenOption.DELETE_ON_CLOSE;
import static java.nio.file.StandardOpenOption.READ;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.channels.SeekableByteChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFileAttributeView;
import java.nio.file.attribute.PosixFilePermission;
import java.util.OptionalLong;
import java.util.Set;
import java.util.function.Consumer;
import shunt.Buffer;
import shunt.Handle;

/**
 * All opens of one file of a provider, over one channel.
 *
 * <p>A provider need not show a channel's writes to anyone until it is closed, and zipfs does not.
 * So the channel is shared, is closed to commit, and is opened again when it is next needed.
 */
final class SharedFile implements Handle {
  private final Saver saver;
  private final Consumer<SharedFile> onClose;
  private Path path;
  private SeekableByteChannel channel;
  private boolean writing;
  private boolean deleted;
  private Set<PosixFilePermission> permissions;

  /** Guarded by the table of open files. */
  int opens;

  SharedFile(Path path, Saver saver, Consumer<SharedFile> onClose) {
    this.saver = saver;
    this.path = path;
    this.onClose = onClose;
  }

  synchronized Path path() {
    return path;
  }

  synchronized void movedTo(Path path) {
    this.path = path;
  }

  /** The size, if the provider does not know it yet. */
  synchronized OptionalLong uncommittedSize() throws IOException {
    return writing ? OptionalLong.of(channel.size()) : OptionalLong.empty();
  }

  @Override
  public synchronized void read(Buffer into, long offset) throws IOException {
    if (offset < reader().size()) {
      into.readFrom(channel.position(offset));
    }
  }

  @Override
  public synchronized void write(Buffer data, long offset) throws IOException {
    if (!(writer() instanceof FileChannel)) {
      // Not every channel can be positioned past its end.
      Channels.fillTo(channel, offset);
    }
    data.writeTo(channel.position(offset));
  }

  @Override
  public synchronized void truncate(long size) throws IOException {
    Channels.resize(size == 0 ? uncheckedWriter() : writer(), size);
  }

  @Override
  public synchronized void allocate(long offset, long length, boolean keepSize) throws IOException {
    Channels.allocate(writer(), offset + length, keepSize);
  }

  @Override
  public synchronized void flush() throws IOException {
    if (writing && !deleted) {
      closeChannel();
    }
  }

  @Override
  public synchronized void sync(boolean dataOnly) throws IOException {
    if (writing && channel instanceof FileChannel file) {
      file.force(!dataOnly);
    }
    flush();
    saver.save();
  }

  @Override
  public void close() throws IOException {
    try {
      flush();
    } finally {
      onClose.accept(this);
    }
  }

  /** Runs what deletes or replaces the file, where an open channel outlives its file's name. */
  synchronized void outlive(Change removal) throws IOException {
    writer();
    removal.run();
    deleted = true;
  }

  /** The same for other providers: the handles go on with a private copy. */
  synchronized void outliveAsCopy(Change removal) throws IOException {
    closeChannel();
    FileChannel copy =
        FileChannel.open(Files.createTempFile("shunt", null), READ, WRITE, DELETE_ON_CLOSE);
    try {
      Files.copy(path, java.nio.channels.Channels.newOutputStream(copy));
      removal.run();
    } catch (IOException | RuntimeException e) {
      try (copy) {
        throw e;
      }
    }
    channel = copy;
    writing = true;
    deleted = true;
  }

  synchronized void closeChannel() throws IOException {
    SeekableByteChannel closing = channel;
    boolean commits = writing && !deleted;
    channel = null;
    writing = false;
    if (closing != null) {
      closing.close();
    }
    // zipfs replaces the entry with one that has default permissions.
    if (commits && permissions != null) {
      Files.setPosixFilePermissions(path, permissions);
    }
    if (commits) {
      saver.changed(path);
    }
  }

  private SeekableByteChannel reader() throws IOException {
    if (channel == null) {
      channel = saver.read(path);
    }
    return channel;
  }

  private SeekableByteChannel writer() throws IOException {
    if (!writing) {
      saver.verify(path);
    }
    return uncheckedWriter();
  }

  private SeekableByteChannel uncheckedWriter() throws IOException {
    if (!writing) {
      closeChannel();
      PosixFileAttributeView view = ProviderFiles.posixView(path);
      permissions = view == null ? null : view.readAttributes().permissions();
      try {
        // zipfs's byte channels empty the file; its file channels do not.
        channel = FileChannel.open(path, READ, WRITE);
      } catch (UnsupportedOperationException e) {
        channel = Files.newByteChannel(path, READ, WRITE);
      }
      writing = true;
    }
    return channel;
  }
}
