import alluxio.jnifuse.AbstractFuseFileSystem;
import alluxio.jnifuse.LibFuse;
import alluxio.jnifuse.struct.FileStat;
import alluxio.jnifuse.struct.FuseFileInfo;
import alluxio.jnifuse.utils.LibfuseVersion;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.Set;

/** MemFS on Alluxio's JNI-FUSE. Arguments: MOUNTPOINT OPTIONS. */
public final class JniFuseServer extends AbstractFuseFileSystem {
  private final MemFs files = new MemFs();

  private JniFuseServer(Path mountPoint) {
    super(mountPoint);
  }

  public static void main(String[] arguments) {
    LibFuse.loadLibrary(LibfuseVersion.VERSION_2);
    new JniFuseServer(Path.of(arguments[0])).mount(true, false, Set.of(arguments[1].split(",")));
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
  public int open(String path, FuseFileInfo info) {
    return 0;
  }

  @Override
  public int read(String path, ByteBuffer into, long size, long offset, FuseFileInfo info) {
    return files.read(path, into, size, offset);
  }

  @Override
  public int write(String path, ByteBuffer data, long size, long offset, FuseFileInfo info) {
    return files.write(path, size, offset);
  }

  // JNI-FUSE registers these whether or not they are overridden, and its defaults throw.

  @Override
  public int flush(String path, FuseFileInfo info) {
    return 0;
  }

  @Override
  public int release(String path, FuseFileInfo info) {
    return 0;
  }
}
