import java.nio.file.Path;
import jnr.ffi.Pointer;
import ru.serce.jnrfuse.ErrorCodes;
import ru.serce.jnrfuse.FuseFillDir;
import ru.serce.jnrfuse.FuseStubFS;
import ru.serce.jnrfuse.struct.FileStat;
import ru.serce.jnrfuse.struct.FuseFileInfo;

/** Written for jnr-fuse: only the dependency in pom.xml says Shunt. */
public class HelloJnr extends FuseStubFS {
  private static final byte[] TEXT = "Hello from Jnr\n".getBytes();

  @Override
  public int getattr(String path, FileStat stat) {
    switch (path) {
      case "/" -> stat.st_mode.set(FileStat.S_IFDIR | 0555);
      case "/hello.txt" -> {
        stat.st_mode.set(FileStat.S_IFREG | 0444);
        stat.st_size.set(TEXT.length);
      }
      default -> {
        return -ErrorCodes.ENOENT();
      }
    }
    return 0;
  }

  @Override
  public int readdir(String path, Pointer listing, FuseFillDir to, long offset, FuseFileInfo info) {
    return to.apply(listing, "hello.txt", null, 0);
  }

  @Override
  public int read(String path, Pointer into, long size, long offset, FuseFileInfo info) {
    int start = (int) Math.min(offset, TEXT.length);
    int count = (int) Math.min(size, TEXT.length - start);
    into.put(0, TEXT, start, count);
    return count;
  }

  public static void main(String[] arguments) {
    new HelloJnr().mount(Path.of(arguments[0]), true);
  }
}
