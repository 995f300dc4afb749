package shunt.tests;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.NoSuchFileException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import shunt.Attributes;
import shunt.Handle;
import shunt.Listing;
import shunt.OpenFlags;
import shunt.PathFileSystem;

/** A read-only directory of texts that a test changes behind the mount, or overrides. */
class FlatFiles implements PathFileSystem {
  final Map<String, String> texts = new ConcurrentHashMap<>(Map.of("/f", "hello"));

  @Override
  public Attributes attributes(String path) throws IOException {
    return path.equals("/") ? Attributes.directory() : Attributes.file(text(path).length());
  }

  @Override
  public void list(String path, Listing listing) {
    texts.forEach((file, text) -> listing.add(file.substring(1), Attributes.file(text.length())));
  }

  @Override
  public Handle open(String path, OpenFlags flags) throws IOException {
    return Handle.of(text(path).getBytes(UTF_8));
  }

  private String text(String path) throws IOException {
    String text = texts.get(path);
    if (text == null) {
      throw new NoSuchFileException(path);
    }
    return text;
  }

  /** One whose files are all served by {@code handle}. */
  static FlatFiles servedBy(Handle handle) {
    return new FlatFiles() {
      @Override
      public Handle open(String path, OpenFlags flags) {
        return handle;
      }
    };
  }
}
