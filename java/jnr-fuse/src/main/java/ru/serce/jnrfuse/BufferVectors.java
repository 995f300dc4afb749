package ru.serce.jnrfuse;

import static ru.serce.jnrfuse.flags.FuseBufFlags.FUSE_BUF_FD_SEEK;
import static ru.serce.jnrfuse.flags.FuseBufFlags.FUSE_BUF_IS_FD;

import com.kenai.jffi.MemoryIO;
import java.util.ArrayList;
import java.util.List;
import jnr.ffi.Memory;
import jnr.ffi.Pointer;
import jnr.ffi.Runtime;
import jnr.ffi.Struct;
import jnr.posix.POSIX;
import jnr.posix.POSIXFactory;
import ru.serce.jnrfuse.flags.FuseBufFlags;
import ru.serce.jnrfuse.struct.FuseBuf;
import ru.serce.jnrfuse.struct.FuseBufvec;
import ru.serce.jnrfuse.struct.FuseFileInfo;

/** {@code read_buf} and {@code write_buf}. They save libfuse a copy, and cost us one. */
final class BufferVectors {
  private static final Runtime RUNTIME = Runtime.getSystemRuntime();
  private static final POSIX LIBC = POSIXFactory.getNativePOSIX();

  private BufferVectors() {}

  /** Reads by way of the file system's {@code read_buf}, whose vector is ours to free. */
  static int read(
      FuseFS fileSystem, String path, Pointer into, long size, long offset, FuseFileInfo info) {
    Pointer result = Memory.allocateDirect(RUNTIME, Long.BYTES, true);
    int status = fileSystem.read_buf(path, result, size, offset, info);
    if (result.getAddress(0) == 0) {
      return Math.min(status, 0);
    }
    FuseBufvec vector = FuseBufvec.of(result.getPointer(0));
    int count = status < 0 ? status : (int) copy(over(into, size), vector);
    buffers(vector).forEach(buffer -> MemoryIO.getInstance().freeMemory(buffer.mem.longValue()));
    MemoryIO.getInstance().freeMemory(result.getAddress(0));
    return count;
  }

  /** A {@code read_buf} that calls {@code read}. */
  static int readThrough(
      FuseFS fileSystem, String path, Pointer result, long size, long offset, FuseFileInfo info) {
    Pointer vectorMemory = malloc(Struct.size(new FuseBufvec(RUNTIME)));
    Pointer bytes = malloc(size);
    FuseBufvec vector = FuseBufvec.of(vectorMemory);
    result.putAddress(0, vectorMemory.address());
    int count = fileSystem.read(path, bytes, size, offset, info);
    FuseBufvec.init(vector, Math.max(count, 0));
    vector.buf.mem.set(bytes);
    return count;
  }

  /** A {@code write_buf} that calls {@code write}. */
  static int writeThrough(
      FuseFS fileSystem, String path, FuseBufvec data, long offset, FuseFileInfo info) {
    Pointer bytes = Memory.allocateDirect(RUNTIME, size(data));
    long count = copy(over(bytes, size(data)), data);
    return count < 0 ? (int) count : fileSystem.write(path, bytes, count, offset, info);
  }

  static FuseBufvec over(Pointer bytes, long size) {
    FuseBufvec vector = new FuseBufvec(RUNTIME);
    FuseBufvec.init(vector, size);
    vector.buf.mem.set(bytes.address());
    return vector;
  }

  static long size(FuseBufvec vector) {
    return buffers(vector).stream().mapToLong(buffer -> buffer.size.get()).sum();
  }

  static long copy(FuseBufvec to, FuseBufvec from) {
    byte[] bytes = new byte[Math.toIntExact(Math.min(size(to), size(from)))];
    int count = transfer(from, bytes, bytes.length, true);
    return count <= 0 ? count : transfer(to, bytes, count, false);
  }

  /** Moves bytes out of or into a vector. Returns their number, or a negated error number. */
  private static int transfer(FuseBufvec vector, byte[] bytes, int limit, boolean out) {
    int done = 0;
    for (FuseBuf buffer : buffers(vector)) {
      byte[] part = new byte[(int) Math.min(buffer.size.get(), limit - done)];
      System.arraycopy(bytes, done, part, 0, part.length);
      int count = transfer(buffer, part, out);
      if (count < 0) {
        return -LIBC.errno();
      }
      System.arraycopy(part, 0, bytes, done, count);
      done += count;
      if (count < part.length) {
        break;
      }
    }
    return done;
  }

  private static int transfer(FuseBuf buffer, byte[] part, boolean out) {
    int file = buffer.fd.get();
    long length = part.length;
    if (has(buffer, FUSE_BUF_IS_FD) && has(buffer, FUSE_BUF_FD_SEEK)) {
      long position = buffer.pos.get();
      return (int)
          (out
              ? LIBC.pread(file, part, length, position)
              : LIBC.pwrite(file, part, length, position));
    } else if (has(buffer, FUSE_BUF_IS_FD)) {
      return (int) (out ? LIBC.read(file, part, length) : LIBC.write(file, part, length));
    } else if (length > 0 && out) {
      buffer.mem.get().get(0, part, 0, part.length);
    } else if (length > 0) {
      buffer.mem.get().put(0, part, 0, part.length);
    }
    return part.length;
  }

  private static boolean has(FuseBuf buffer, FuseBufFlags flag) {
    // The field may hold several flags, which its enum cannot.
    return (buffer.flags.getMemory().getInt(buffer.flags.offset()) & flag.intValue()) != 0;
  }

  private static List<FuseBuf> buffers(FuseBufvec vector) {
    List<FuseBuf> buffers = new ArrayList<>();
    for (long i = 0; i < vector.count.get(); i++) {
      buffers.add(
          FuseBuf.of(
              Struct.getMemory(vector)
                  .slice(vector.buf.size.offset() + i * Struct.size(vector.buf))));
    }
    return buffers;
  }

  private static Pointer malloc(long size) {
    long address = MemoryIO.getInstance().allocateMemory(Math.max(size, 1), true);
    if (address == 0) {
      throw new OutOfMemoryError("no native memory for " + size + " bytes");
    }
    return Pointer.wrap(RUNTIME, address);
  }
}
