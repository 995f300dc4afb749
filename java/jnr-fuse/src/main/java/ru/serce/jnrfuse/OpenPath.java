package ru.serce.jnrfuse;

import com.kenai.jffi.MemoryIO;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.ByteChannel;
import java.time.Instant;
import java.util.Optional;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import jnr.ffi.Pointer;
import jnr.ffi.Runtime;
import jnr.ffi.Struct;
import ru.serce.jnrfuse.struct.FileStat;
import ru.serce.jnrfuse.struct.FuseFileInfo;
import shunt.Attributes;
import shunt.Buffer;
import shunt.Errno;
import shunt.Handle;

/** An open file. libfuse passes its current path to each operation, so renames update it. */
final class OpenPath implements Handle {
  /** libfuse 2 never passes more, and file systems size their buffers by that. */
  private static final int LARGEST_TRANSFER = 128 * 1024;

  // The bit fields of fuse_file_info, which file systems set through its memory.
  private static final int BITS_OFFSET = 20;
  private static final int DIRECT_IO = 1;
  private static final int KEEP_CACHE = 2;

  private static final int KEEP_SIZE = 1;
  private static final int PUNCH_HOLE = 2;

  private interface Use<T> {
    T apply(String path) throws IOException;
  }

  /** Shows the file system the memory of one read or write. */
  private final class Transfer implements ByteChannel {
    private long offset;
    private boolean ended;

    Transfer(long offset) {
      this.offset = offset;
    }

    @Override
    public int read(ByteBuffer into) throws IOException {
      if (ended) {
        return -1;
      }
      Pointer memory = pointerTo(into);
      long size = memory.size();
      int count =
          with(
              path ->
                  operations.has("read_buf")
                      ? operations.call(
                          "read_buf",
                          path,
                          () -> BufferVectors.read(fileSystem, path, memory, size, offset, info))
                      : operations.call(
                          "read", path, () -> fileSystem.read(path, memory, size, offset, info)));
      ended = count < size;
      offset += count;
      return count;
    }

    @Override
    public int write(ByteBuffer data) throws IOException {
      Pointer memory = pointerTo(data);
      long size = memory.size();
      int count =
          with(
              path ->
                  operations.has("write_buf")
                      ? operations.call(
                          "write_buf",
                          path,
                          () ->
                              fileSystem.write_buf(
                                  path, BufferVectors.over(memory, size), offset, info))
                      : operations.call(
                          "write", path, () -> fileSystem.write(path, memory, size, offset, info)));
      if (count == 0) {
        throw Errno.EIO.exception("write() took no bytes");
      }
      offset += count;
      return count;
    }

    @Override
    public boolean isOpen() {
      return true;
    }

    @Override
    public void close() {}
  }

  /** Held for writing while the path changes. */
  final ReadWriteLock lock = new ReentrantReadWriteLock();

  volatile String path;

  private final Adapter adapter;
  private final FuseFS fileSystem;
  private final Operations operations;
  private final FuseFileInfo info;

  OpenPath(Adapter adapter, String path, FuseFileInfo info) {
    this.adapter = adapter;
    this.fileSystem = adapter.fileSystem;
    this.operations = adapter.operations;
    this.path = path;
    this.info = info;
  }

  private static Pointer pointerTo(ByteBuffer bytes) {
    long address = MemoryIO.getInstance().getDirectBufferAddress(bytes) + bytes.position();
    return Pointer.wrap(
        Runtime.getSystemRuntime(), address, Math.min(bytes.remaining(), LARGEST_TRANSFER));
  }

  private <T> T with(Use<T> use) throws IOException {
    lock.readLock().lock();
    try {
      return use.apply(path);
    } finally {
      lock.readLock().unlock();
    }
  }

  @Override
  public Caching caching() {
    int bits = Struct.getMemory(info).getInt(BITS_OFFSET);
    return (bits & DIRECT_IO) != 0
        ? Caching.DIRECT
        : (bits & KEEP_CACHE) != 0 ? Caching.KEEP : adapter.arguments.caching;
  }

  @Override
  public void read(Buffer into, long offset) throws IOException {
    into.readFrom(new Transfer(offset));
  }

  @Override
  public void write(Buffer data, long offset) throws IOException {
    data.writeTo(new Transfer(offset));
  }

  @Override
  public void truncate(long size) throws IOException {
    with(
        path ->
            operations.has("ftruncate")
                ? operations.call("ftruncate", path, () -> fileSystem.ftruncate(path, size, info))
                : operations.call("truncate", path, () -> fileSystem.truncate(path, size)));
  }

  @Override
  public void allocate(long offset, long length, boolean keepSize) throws IOException {
    fallocate(keepSize ? KEEP_SIZE : 0, offset, length);
  }

  @Override
  public void punchHole(long offset, long length) throws IOException {
    fallocate(KEEP_SIZE | PUNCH_HOLE, offset, length);
  }

  private void fallocate(int mode, long offset, long length) throws IOException {
    with(
        path ->
            operations.call(
                "fallocate", path, () -> fileSystem.fallocate(path, mode, offset, length, info)));
  }

  @Override
  public boolean needsFlush() {
    return operations.has("flush");
  }

  @Override
  public void flush() throws IOException {
    if (needsFlush()) {
      with(path -> operations.call("flush", path, () -> fileSystem.flush(path, info)));
    }
  }

  @Override
  public void sync(boolean dataOnly) throws IOException {
    with(
        path ->
            operations.call("fsync", path, () -> fileSystem.fsync(path, dataOnly ? 1 : 0, info)));
  }

  @Override
  public void close() throws IOException {
    try {
      if (operations.has("release")) {
        with(path -> operations.call("release", path, () -> fileSystem.release(path, info)));
      }
    } finally {
      adapter.closed(this);
    }
  }

  @Override
  public Optional<Attributes> attributes() throws IOException {
    return Optional.of(
        with(
            path -> {
              if (!operations.has("fgetattr")) {
                return adapter.attributes(path);
              }
              FileStat stat = new FileStat(Runtime.getSystemRuntime());
              operations.call("fgetattr", path, () -> fileSystem.fgetattr(path, stat, info));
              return adapter.convert(stat);
            }));
  }

  @Override
  public void setPermissions(int permissions) throws IOException {
    adapter.setPermissions(path, permissions);
  }

  @Override
  public void setOwner(int uid, int gid) throws IOException {
    adapter.setOwner(path, uid, gid);
  }

  @Override
  public void setTimes(Optional<Instant> accessed, Optional<Instant> modified) throws IOException {
    adapter.setTimes(path, accessed, modified);
  }
}
