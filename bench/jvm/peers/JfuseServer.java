import static java.lang.foreign.ValueLayout.JAVA_INT;

import java.lang.foreign.MemorySegment;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.EnumSet;
import java.util.Set;
import org.cryptomator.jfuse.api.Errno;
import org.cryptomator.jfuse.api.FileInfo;
import org.cryptomator.jfuse.api.Fuse;
import org.cryptomator.jfuse.api.FuseBuilder;
import org.cryptomator.jfuse.api.FuseOperations;
import org.cryptomator.jfuse.api.Stat;

/** MemFS on jfuse. Arguments: MOUNTPOINT OPTIONS LIBFUSE3 direct|cached. */
record JfuseServer(Errno errno, MemFs files, boolean direct) implements FuseOperations {
  private static final long FILE_INFO_BITS = 4;
  private static final int DIRECT_IO = 1 << 1;
  private static final Method SEGMENT = segmentAccessor();

  public static void main(String[] arguments) throws Exception {
    FuseBuilder builder = Fuse.builder();
    builder.setLibraryPath(arguments[2]);
    JfuseServer server = new JfuseServer(builder.errno(), new MemFs(), arguments[3].equals("direct"));
    builder.build(server).mount("jfuse", Path.of(arguments[0]), "-o" + arguments[1]);
    Thread.currentThread().join();
  }

  /** jfuse has no way to set direct_io but the memory of its fuse_file_info. */
  private static Method segmentAccessor() {
    try {
      String platform = "org.cryptomator.jfuse.linux." + System.getProperty("os.arch");
      Method method = Class.forName(platform + ".FileInfoImpl").getMethod("segment");
      method.setAccessible(true);
      return method;
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException(e);
    }
  }

  @Override
  public Set<Operation> supportedOperations() {
    return EnumSet.of(Operation.GET_ATTR, Operation.MKDIR, Operation.CREATE, Operation.OPEN, Operation.READ, Operation.WRITE);
  }

  @Override
  public int getattr(String path, Stat stat, FileInfo info) {
    return files.getattr(path, (mode, size) -> {
      stat.setMode(mode);
      stat.setSize(size);
      stat.setNLink((short) 1);
    });
  }

  @Override
  public int mkdir(String path, int mode) {
    return files.mkdir(path);
  }

  @Override
  public int create(String path, int mode, FileInfo info) {
    files.create(path);
    return open(path, info);
  }

  @Override
  public int open(String path, FileInfo info) {
    if (direct) {
      try {
        MemorySegment memory = (MemorySegment) SEGMENT.invoke(info);
        memory.set(JAVA_INT, FILE_INFO_BITS, memory.get(JAVA_INT, FILE_INFO_BITS) | DIRECT_IO);
      } catch (ReflectiveOperationException e) {
        throw new IllegalStateException(e);
      }
    }
    return 0;
  }

  @Override
  public int read(String path, ByteBuffer into, long size, long offset, FileInfo info) {
    return files.read(path, into, size, offset);
  }

  @Override
  public int write(String path, ByteBuffer data, long size, long offset, FileInfo info) {
    return files.write(path, size, offset);
  }
}
