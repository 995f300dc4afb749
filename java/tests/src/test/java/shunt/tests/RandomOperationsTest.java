package shunt.tests;

import static java.nio.file.StandardOpenOption.APPEND;
import static java.nio.file.StandardOpenOption.CREATE;
import static org.junit.jupiter.api.Assertions.assertEquals;

import com.google.common.jimfs.Configuration;
import com.google.common.jimfs.Jimfs;
import java.io.Closeable;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.Stream;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import shunt.Mount;
import shunt.PathFileSystem;
import shunt.memory.MemoryFileSystem;
import shunt.nio.NioFileSystem;

/** One seeded sequence of operations must do the same on a mount as in a plain directory. */
class RandomOperationsTest {
  @RegisterExtension final Workbench bench = new Workbench();

  /** Applies the operations to one directory. */
  private static final class Player implements Closeable {
    private static final int KINDS = 15;

    private final Path root;
    private final boolean hardLinks;
    private final Random random;
    private final RandomAccessFile[] open = new RandomAccessFile[4];

    Player(Path root, boolean hardLinks, long seed) {
      this.root = root;
      this.hardLinks = hardLinks;
      random = new Random(seed);
    }

    String step() {
      int kind = random.nextInt(KINDS);
      Path one = path();
      Path other = path();
      int slot = random.nextInt(open.length);
      int offset = random.nextInt(200_000);
      byte[] bytes = new byte[1 + random.nextInt(random.nextBoolean() ? 100 : 100_000)];
      random.nextBytes(bytes);
      String what =
          kind + " " + root.relativize(one) + " " + root.relativize(other) + " #" + slot + ": ";
      try {
        return what + apply(kind, one, other, slot, offset, bytes);
      } catch (IOException e) {
        return what + e.toString().replace(root.toString(), "");
      }
    }

    private Path path() {
      Path path = root;
      for (int depth = 1 + random.nextInt(3) / 2; depth > 0; depth--) {
        path = path.resolve("n" + random.nextInt(4));
      }
      return path;
    }

    private Object apply(int kind, Path one, Path other, int slot, int offset, byte[] bytes)
        throws IOException {
      RandomAccessFile file = open[slot];
      switch (kind) {
        case 0 -> Files.write(one, bytes);
        case 1 -> Files.write(one, bytes, CREATE, APPEND);
        case 2 -> Files.createDirectory(one);
        case 3, 4 -> Files.delete(one);
        case 5 -> Files.move(one, other, StandardCopyOption.ATOMIC_MOVE);
        case 6 -> {
          if (hardLinks) {
            Files.createLink(one, other);
          }
        }
        case 7 -> {
          return Arrays.hashCode(Files.readAllBytes(one));
        }
        case 8 -> {
          return describe(root, hardLinks);
        }
        case 9 -> {
          open[slot] = null;
          try (file) {
            open[slot] = new RandomAccessFile(one.toFile(), "rw");
          }
        }
        default -> {
          return file == null ? "closed" : use(kind, file, offset, bytes);
        }
      }
      return "done";
    }

    private static Object use(int kind, RandomAccessFile file, int offset, byte[] bytes)
        throws IOException {
      switch (kind) {
        case 10, 11 -> file.getChannel().write(ByteBuffer.wrap(bytes), offset);
        case 12 -> file.setLength(offset);
        default -> file.getChannel().read(ByteBuffer.wrap(bytes), offset);
      }
      return file.length() + " " + Arrays.hashCode(bytes);
    }

    @Override
    public void close() throws IOException {
      for (RandomAccessFile file : open) {
        if (file != null) {
          file.close();
        }
      }
    }
  }

  private static List<String> describe(Path root, boolean hardLinks) throws IOException {
    List<String> lines = new ArrayList<>();
    try (Stream<Path> tree = Files.walk(root)) {
      for (Path path : tree.sorted().toList()) {
        Object links = hardLinks ? Files.getAttribute(path, "unix:nlink") : "";
        lines.add(
            root.relativize(path)
                + (Files.isDirectory(path)
                    ? "/"
                    : " "
                        + links
                        + " "
                        + Files.size(path)
                        + " "
                        + Arrays.hashCode(Files.readAllBytes(path))));
      }
    }
    return lines;
  }

  /** Returns what the tree should hold in the end. */
  private List<String> play(PathFileSystem fileSystem, boolean hardLinks, String options)
      throws IOException {
    Path plain = bench.directory();
    long seed = options.hashCode();
    try (Mount mount = bench.mount(fileSystem, options);
        Player reference = new Player(plain, hardLinks, seed);
        Player player = new Player(mount.mountPoint(), hardLinks, seed)) {
      for (int step = 0; step < 1500; step++) {
        assertEquals(reference.step(), player.step(), "step " + step);
      }
    }
    return describe(plain, false);
  }

  static Stream<String> options() {
    return Stream.of("cache=exclusive", "cache=auto", "cache=none,direct_io");
  }

  @ParameterizedTest
  @MethodSource("options")
  void memory(String options) throws IOException {
    MemoryFileSystem memory = MemoryFileSystem.create();
    assertEquals(play(memory, true, options), describe(bench.path(memory, ""), false));
  }

  @ParameterizedTest
  @MethodSource("options")
  void localDirectory(String options) throws IOException {
    Path lower = bench.directory();
    assertEquals(play(NioFileSystem.of(lower), true, options), describe(lower, false));
  }

  @ParameterizedTest
  @MethodSource("options")
  void jimfs(String options) throws IOException {
    boolean unix = !options.equals("cache=auto");
    Configuration configuration =
        unix
            ? Configuration.unix().toBuilder().setAttributeViews("unix").build()
            : Configuration.unix();
    try (FileSystem jimfs = Jimfs.newFileSystem(configuration)) {
      Path lower = jimfs.getPath("/work");
      assertEquals(play(NioFileSystem.of(lower), unix, options), describe(lower, false));
    }
  }

  @ParameterizedTest
  @MethodSource("options")
  void zip(String options) throws IOException {
    Path file = bench.directory().resolve("test.zip");
    List<String> expected;
    try (FileSystem zip =
        FileSystems.newFileSystem(
            file, Map.of("create", true, "enablePosixFileAttributes", true))) {
      expected = play(NioFileSystem.of(zip.getPath("/")), false, options);
    }
    try (FileSystem zip = FileSystems.newFileSystem(file)) {
      assertEquals(expected, describe(zip.getPath("/"), false));
    }
  }
}
