import java.nio.file.Path;
import jnr.ffi.Pointer;
import ru.serce.jnrfuse.FuseStubFS;
import ru.serce.jnrfuse.struct.FileStat;
import ru.serce.jnrfuse.struct.FuseFileInfo;

/** MemFS on jnr-fuse, or on Shunt's classes of the same names. Arguments: MOUNTPOINT OPTIONS. */
public final class JnrFuseServer extends FuseStubFS {
  private static final byte[] ZEROS = new byte[1 << 20];

  private final MemFs files = new MemFs();

  public static void main(String[] arguments) {
    new JnrFuseServer().mount(Path.of(arguments[0]), true, false, new String[] {"-o" + arguments[1]});
  }

  @Override
  public int getattr(String path, FileStat stat) {
    return files.getattr(path, (mode, size) -> {
      stat.st_mode.set(mode);
      stat.st_size.set(size);
      stat.st_nlink.set(1);
    });
  }

  @Override
  public int mkdir(String path, long mode) {
    return files.mkdir(path);
  }

  @Override
  public int create(String path, long mode, FuseFileInfo info) {
    return files.create(path);
  }

  @Override
  public int read(String path, Pointer into, long size, long offset, FuseFileInfo info) {
    int count = files.readable(path, size, offset);
    into.put(0, ZEROS, 0, count);
    return count;
  }

  @Override
  public int write(String path, Pointer data, long size, long offset, FuseFileInfo info) {
    return files.write(path, size, offset);
  }
}
