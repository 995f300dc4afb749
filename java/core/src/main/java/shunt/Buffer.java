package shunt;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.channels.ReadableByteChannel;
import java.nio.channels.WritableByteChannel;
import java.util.Objects;

/**
 * The bytes of one read or write, in the very memory that the kernel copies from or to.
 *
 * <p>A buffer belongs to its call: using it afterwards, or from another thread, throws {@link
 * IllegalStateException}. That is why it is not a {@link ByteBuffer}, whose slices cannot be taken
 * back. Channels are shown the memory directly, and must not keep what they are passed.
 *
 * <p>Every method moves as many bytes as fit, advances past them, and returns their number.
 */
public final class Buffer {
  private static final int CHUNK = 64 * 1024;
  private static final ByteBuffer ZEROS = ByteBuffer.allocateDirect(CHUNK);

  private final Thread owner = Thread.currentThread();
  private ByteBuffer memory;
  private int position;
  private int limit;
  private byte[] scratch;

  Buffer() {}

  void lend(ByteBuffer memory, int length) {
    this.memory = memory.clear();
    position = 0;
    limit = length;
  }

  /** Ends the loan, and returns how far the borrower got. */
  int revoke() {
    memory.limit(0);
    memory = null;
    return position;
  }

  /** How many bytes a read still has room for, or a write still has to offer. */
  public int remaining() {
    if (Thread.currentThread() != owner || memory == null) {
      throw new IllegalStateException("a Buffer is valid only during its call, on its thread");
    }
    return limit - position;
  }

  /** Answers a read with bytes of an array. */
  public int put(byte[] source, int offset, int length) {
    Objects.checkFromIndexSize(offset, length, source.length);
    int count = Math.min(length, remaining());
    window().put(source, offset, count);
    return advance(count);
  }

  /** Answers a read with the remaining bytes of {@code source}, and advances it. */
  public int put(ByteBuffer source) {
    int count = Math.min(source.remaining(), remaining());
    window().put(position, source, source.position(), count);
    source.position(source.position() + count);
    return advance(count);
  }

  /** Answers a read with zeros. */
  public int putZeros(long length) {
    int count = fit(length);
    ByteBuffer window = window();
    for (int done = 0; done < count; done += CHUNK) {
      window.put(position + done, ZEROS, 0, Math.min(CHUNK, count - done));
    }
    return advance(count);
  }

  /** Answers a read from a file, until this buffer is full or the file ends. */
  public int readFrom(FileChannel source, long offset) throws IOException {
    int start = position;
    for (int count;
        remaining() > 0 && (count = source.read(window(), offset + position - start)) > 0; ) {
      advance(count);
    }
    return position - start;
  }

  /** Answers a read from a blocking channel, until this buffer is full or the channel ends. */
  public int readFrom(ReadableByteChannel source) throws IOException {
    int start = position;
    for (int count; remaining() > 0 && (count = source.read(window())) >= 0; ) {
      advance(count);
    }
    return position - start;
  }

  /** Answers a read from a stream, until this buffer is full or the stream ends. */
  public int readFrom(InputStream source) throws IOException {
    int start = position;
    for (int count; remaining() > 0 && (count = source.read(scratch(), 0, fit(CHUNK))) >= 0; ) {
      put(scratch, 0, count);
    }
    return position - start;
  }

  /** Takes written bytes into an array. */
  public int get(byte[] target, int offset, int length) {
    Objects.checkFromIndexSize(offset, length, target.length);
    int count = Math.min(length, remaining());
    window().get(target, offset, count);
    return advance(count);
  }

  /** Takes written bytes into {@code target}, and advances it. */
  public int get(ByteBuffer target) {
    int count = Math.min(target.remaining(), remaining());
    target.put(target.position(), window(), position, count);
    target.position(target.position() + count);
    return advance(count);
  }

  /** Accepts written bytes without looking at them. */
  public int skip(long length) {
    return advance(fit(length));
  }

  /** Takes all remaining written bytes into a file. */
  public int writeTo(FileChannel target, long offset) throws IOException {
    int start = position;
    while (remaining() > 0) {
      advance(target.write(window(), offset + position - start));
    }
    return position - start;
  }

  /** Takes all remaining written bytes into a blocking channel. */
  public int writeTo(WritableByteChannel target) throws IOException {
    int start = position;
    while (remaining() > 0) {
      advance(target.write(window()));
    }
    return position - start;
  }

  /** Takes all remaining written bytes into a stream. */
  public int writeTo(OutputStream target) throws IOException {
    int start = position;
    while (remaining() > 0) {
      int count = fit(CHUNK);
      window().get(scratch(), 0, count);
      target.write(scratch, 0, count);
      advance(count);
    }
    return position - start;
  }

  private int fit(long length) {
    if (length < 0) {
      throw new IllegalArgumentException("negative length " + length);
    }
    return (int) Math.min(length, remaining());
  }

  private ByteBuffer window() {
    return memory.limit(limit).position(position);
  }

  private int advance(int count) {
    Objects.checkFromIndexSize(position, count, limit);
    position += count;
    return count;
  }

  private byte[] scratch() {
    if (scratch == null) {
      scratch = new byte[CHUNK];
    }
    return scratch;
  }
}
