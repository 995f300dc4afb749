import java.io.IOException;
import java.nio.file.Path;
import shunt.*;

public class Hello implements PathFileSystem {
  private static final byte[] TEXT = "Hello from Java\n".getBytes();

  @Override
  public Attributes attributes(String path) throws IOException {
    return switch (path) {
      case "/" -> Attributes.directory();
      case "/hello.txt" -> Attributes.file(TEXT.length);
      default -> throw Errno.ENOENT.exception();
    };
  }

  @Override
  public void list(String path, Listing listing) {
    listing.add("hello.txt");
  }

  @Override
  public Handle open(String path, OpenFlags flags) {
    return Handle.of(TEXT);
  }

  public static void main(String[] arguments) throws Exception {
    try (Mount mount = Mount.mount(new Hello(), Path.of(arguments[0]), MountOptions.IMMUTABLE)) {
      mount.await();
    }
  }
}
