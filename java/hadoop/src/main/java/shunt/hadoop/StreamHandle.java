package shunt.hadoop;

import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.StreamCapabilities;
import shunt.Buffer;
import shunt.Handle;

/**
 * One open of a stored file. It reads through a stream of its own, and writes through the shared
 * one.
 */
final class StreamHandle implements Handle {
  private final StoredFile file;
  private final boolean writes;
  private final StoreErrors.Action onClose;
  private FSDataInputStream in;
  private boolean readsDirectly;
  private long version;

  /** Lets a store that can do so read straight into the kernel's buffer. */
  private final ReadableByteChannel direct =
      new ReadableByteChannel() {
        @Override
        public int read(ByteBuffer into) throws IOException {
          return in.read(into);
        }

        @Override
        public boolean isOpen() {
          return true;
        }

        @Override
        public void close() {}
      };

  StreamHandle(StoredFile file, boolean writes, StoreErrors.Action onClose) {
    this.file = file;
    this.writes = writes;
    this.onClose = onClose;
  }

  /** Makes sure that the stream shows all that has been written through the mount. */
  synchronized void refresh() throws IOException {
    long current = file.settle();
    if (in == null || version != current) {
      closeInput();
      in = file.openInput();
      readsDirectly = in.hasCapability(StreamCapabilities.READBYTEBUFFER);
      version = current;
    }
  }

  @Override
  public synchronized void read(Buffer into, long offset) throws IOException {
    try {
      refresh();
      if (!seek(offset)) {
        return;
      }
      if (readsDirectly) {
        into.readFrom(direct);
      } else {
        into.readFrom((InputStream) in);
      }
    } catch (IOException e) {
      throw StoreErrors.translate(e);
    }
  }

  /** False if the offset is past the end, for which each store has an exception of its own. */
  private boolean seek(long offset) throws IOException {
    try {
      if (in.getPos() != offset) {
        in.seek(offset);
      }
      return true;
    } catch (IOException | IllegalArgumentException e) {
      if (offset < file.storedSize()) {
        // The file has grown behind the mount, or the stream is broken.
        closeInput();
        refresh();
        in.seek(offset);
        return true;
      }
      return false;
    }
  }

  @Override
  public void write(Buffer data, long offset) throws IOException {
    try {
      file.write(data, offset);
    } catch (IOException e) {
      throw StoreErrors.translate(e);
    }
  }

  @Override
  public void append(Buffer data, long knownEnd) throws IOException {
    write(data, -1);
  }

  @Override
  public void truncate(long size) throws IOException {
    StoreErrors.perform(() -> file.truncate(size));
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
  public synchronized void close() throws IOException {
    try {
      closeInput();
    } finally {
      onClose.run();
    }
  }

  private void closeInput() throws IOException {
    FSDataInputStream closing = in;
    in = null;
    if (closing != null) {
      closing.close();
    }
  }
}
