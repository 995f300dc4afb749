import java.nio.ByteBuffer;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** The JNI-FUSE paper's MemFS, for all peers: a length for each path, and no bytes. */
final class MemFs {
  static final int ENOENT = -2;
  static final int DIRECTORY_MODE = 040755;
  static final int FILE_MODE = 0100644;

  private static final long DIRECTORY = -1;
  private static final ByteBuffer ZEROS = ByteBuffer.allocateDirect(1 << 20);

  private final Map<String, Long> lengths = new ConcurrentHashMap<>(Map.of("/", DIRECTORY));

  interface Stat {
    void set(int mode, long size);
  }

  int getattr(String path, Stat stat) {
    Long length = lengths.get(path);
    if (length == null) {
      return ENOENT;
    }
    stat.set(length == DIRECTORY ? DIRECTORY_MODE : FILE_MODE, Math.max(0, length));
    return 0;
  }

  int mkdir(String path) {
    lengths.put(path, DIRECTORY);
    return 0;
  }

  int create(String path) {
    lengths.put(path, 0L);
    return 0;
  }

  int write(String path, long size, long offset) {
    lengths.merge(path, offset + size, Math::max);
    return (int) size;
  }

  int readable(String path, long size, long offset) {
    return (int) Math.max(0, Math.min(size, lengths.get(path) - offset));
  }

  int read(String path, ByteBuffer into, long size, long offset) {
    int count = readable(path, size, offset);
    into.put(0, ZEROS, 0, count);
    return count;
  }
}
