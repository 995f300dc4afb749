package shunt.cli;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.Closeable;
import java.io.IOException;
import java.net.URLDecoder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.OptionalLong;
import shunt.MountOptions;
import shunt.MountOptions.Cache;
import shunt.Names;
import shunt.PathFileSystem;
import shunt.memory.MemoryFileSystem;
import shunt.nio.NioFileSystem;
import shunt.nio.ZipArchive;

/**
 * What a URI stands for.
 *
 * @param backend closed after unmounting
 */
record Source(PathFileSystem fileSystem, MountOptions options, Closeable backend)
    implements Closeable {
  static Source open(String uri, Path mountPoint, Options options) throws IOException {
    String scheme = uri.substring(0, uri.indexOf(':') + 1);
    String rest = uri.substring(scheme.length());
    MountOptions shared =
        MountOptions.DEFAULT.with(
            "fsname=" + Names.printable(withoutPassword(uri)).replaceAll("[,\\\\]", "_"));
    // Nothing can change these behind the mount.
    MountOptions exclusive = shared.cache(Cache.EXCLUSIVE);
    return switch (scheme) {
      case "mem:" -> {
        requireEmpty(scheme, rest);
        yield new Source(memory(options.takeSize("size")), options.over(exclusive), () -> {});
      }
      case "null:" -> {
        requireEmpty(scheme, rest);
        yield new Source(MemoryFileSystem.lengthsOnly(), options.over(exclusive), () -> {});
      }
      case "file:" ->
          new Source(
              NioFileSystem.of(outside(mountPoint, localPath(rest))),
              options.over(shared),
              () -> {});
      case "jar:" -> zip(rest, mountPoint, options.over(exclusive));
      case "", ":" ->
          throw new IllegalArgumentException(
              uri + " is not a URI such as file:/data or hdfs://host/data");
      default -> HadoopSource.open(uri, mountPoint, options, shared);
    };
  }

  /** Every user can read the mount table. */
  static String withoutPassword(String uri) {
    return uri.replaceFirst("^([^/]*//[^/:@]*):[^/]*@", "$1@");
  }

  private static void requireEmpty(String scheme, String rest) {
    if (!rest.matches("/*")) {
      throw new IllegalArgumentException(scheme + " takes no path");
    }
  }

  private static PathFileSystem memory(OptionalLong size) {
    if (size.isEmpty()) {
      return MemoryFileSystem.create();
    }
    long most = Runtime.getRuntime().maxMemory() / 4 * 3;
    if (size.getAsLong() > most) {
      throw new IllegalArgumentException(
          "size= can be at most " + (most >> 20) + "M with this heap; raise java's -Xmx");
    }
    return MemoryFileSystem.create(size.getAsLong());
  }

  private static Source zip(String location, Path mountPoint, MountOptions options)
      throws IOException {
    String[] parts = location.replaceFirst("^file:", "").split("!(?=/|$)", 2);
    Path file = outside(mountPoint, localPath(parts[0]));
    ZipArchive zip = ZipArchive.open(file);
    try {
      return new Source(
          zip.directory(parts.length == 2 && !parts[1].isEmpty() ? unescape(parts[1]) : "/"),
          zip.isReadOnly() ? options.readOnly() : options,
          zip);
    } catch (IOException | RuntimeException e) {
      try (zip) {
        throw e;
      }
    }
  }

  /** A directory of our own, which need not exist yet, must not be reached through the mount. */
  static Path notBelow(Path mountPoint, Path directory) throws IOException {
    Path existing = directory.toAbsolutePath();
    while (!Files.exists(existing)) {
      existing = existing.getParent();
    }
    if (existing.toRealPath().startsWith(mountPoint.toRealPath())) {
      throw new IllegalArgumentException(Names.of(directory) + " would be hidden by the mount");
    }
    return directory;
  }

  /** Java reaches files by path, so the mount must neither cover its source nor show up in it. */
  private static Path outside(Path mountPoint, Path source) throws IOException {
    Path real = source.toRealPath();
    Path mounted = mountPoint.toRealPath();
    if (real.startsWith(mounted) || mounted.startsWith(real)) {
      throw new IllegalArgumentException(
          "a mount of " + real + " on " + mounted + " would serve itself");
    }
    return real;
  }

  /** More lenient than {@link java.net.URI}: people type relative paths, and spaces. */
  private static Path localPath(String location) {
    String path = location.replaceFirst("^//(localhost)?(?=/)", "");
    if (path.isEmpty() || path.startsWith("//")) {
      throw new IllegalArgumentException(
          "expected a local path, as in file:/data, not \"" + location + "\"");
    }
    return Names.toPath(unescape(path));
  }

  private static String unescape(String text) {
    String bytes = new String(Names.encode(text), ISO_8859_1);
    String escaped = bytes.replaceAll("%(?![0-9A-Fa-f]{2})", "%25").replace("+", "%2B");
    return Names.decode(URLDecoder.decode(escaped, ISO_8859_1).getBytes(ISO_8859_1));
  }

  @Override
  public void close() throws IOException {
    backend.close();
  }
}
