package shunt.nio;

import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.StandardOpenOption.CREATE_NEW;
import static java.nio.file.StandardOpenOption.READ;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.EOFException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.zip.ZipException;

/**
 * What zipfs drops when it writes an archive anew: a launcher before the entries, the comment, and
 * on Java 17 which entries are symbolic links.
 */
final class ZipExtras {
  static final String NO_LAUNCHER_WITH_ZIP64 = "a zip64 archive would lose its launcher";

  // A record of the central directory, and where its fields are.
  private static final int ENTRY = 46;
  private static final int SYSTEM = 5;
  private static final int NAME_LENGTH = 28;
  private static final int EXTRA_LENGTH = 30;
  private static final int COMMENT_LENGTH = 32;
  private static final int MODE = 40;
  private static final int OFFSET = 42;

  // The same for the record that ends an archive.
  private static final int END = 22;
  private static final int END_SIZE = 12;
  private static final int END_OFFSET = 16;
  private static final int END_COMMENT_LENGTH = 20;

  // The two that come before it in a zip64 archive.
  private static final int LOCATOR = 20;
  private static final int END64 = 56;
  private static final int END64_SIZE = 40;
  private static final int END64_OFFSET = 48;

  private static final int ENTRY_MAGIC = 0x02014b50;
  private static final int END_MAGIC = 0x06054b50;
  private static final int LOCATOR_MAGIC = 0x07064b50;
  private static final int LONGEST_COMMENT = 0xFFFF;
  private static final long LARGEST_OFFSET = 0xFFFFFFFEL;
  private static final byte UNIX = 3;
  private static final int TYPE_BITS = 0170000;
  private static final int LINK = 0120000;

  /** The bytes from the central directory on. The other numbers are places in them or the file. */
  private record Index(ByteBuffer bytes, long start, long origin, int end, boolean zip64) {
    static Index of(FileChannel file) throws IOException {
      long from = Math.max(0, file.size() - LONGEST_COMMENT - END - LOCATOR - END64);
      ByteBuffer tail = read(file, from, file.size());
      for (int end = tail.limit() - END; end >= 0; end--) {
        if (tail.getInt(end) != END_MAGIC
            || end + END + tail.getChar(end + END_COMMENT_LENGTH) > tail.limit()) {
          continue;
        }
        boolean zip64 = end >= LOCATOR + END64 && tail.getInt(end - LOCATOR) == LOCATOR_MAGIC;
        int last = zip64 ? end - LOCATOR - END64 : end;
        long size = zip64 ? tail.getLong(last + END64_SIZE) : unsigned(tail, end + END_SIZE);
        long offset = zip64 ? tail.getLong(last + END64_OFFSET) : unsigned(tail, end + END_OFFSET);
        long start = from + last - size;
        if (size >= 0 && offset >= 0 && start >= offset) {
          return new Index(
              read(file, start, file.size()),
              start,
              start - offset,
              (int) (from + end - start),
              zip64);
        }
      }
      throw new ZipException("its central directory cannot be found");
    }

    List<Integer> entries() {
      List<Integer> entries = new ArrayList<>();
      for (int at = 0; at + ENTRY <= end && bytes.getInt(at) == ENTRY_MAGIC; ) {
        entries.add(at);
        at +=
            ENTRY
                + bytes.getChar(at + NAME_LENGTH)
                + bytes.getChar(at + EXTRA_LENGTH)
                + bytes.getChar(at + COMMENT_LENGTH);
      }
      return entries;
    }

    String path(int entry) {
      byte[] name = new byte[bytes.getChar(entry + NAME_LENGTH)];
      bytes.get(entry + ENTRY, name);
      return "/" + new String(name, UTF_8);
    }
  }

  /** The paths of the links, which the owner keeps up to date. */
  final Set<String> links = new HashSet<>();

  private final long launcherSize;
  private final byte[] comment;
  private final boolean zip64;

  ZipExtras(Path archive) throws IOException {
    try (FileChannel file = FileChannel.open(archive)) {
      Index index = Index.of(file);
      ByteBuffer bytes = index.bytes;
      long first = index.start;
      for (int entry : index.entries()) {
        first = Math.min(first, index.origin + unsigned(bytes, entry + OFFSET));
        if (bytes.get(entry + SYSTEM) == UNIX
            && (bytes.getChar(entry + MODE) & TYPE_BITS) == LINK) {
          links.add(index.path(entry));
        }
      }
      launcherSize = first;
      zip64 = index.zip64;
      comment = new byte[bytes.getChar(index.end + END_COMMENT_LENGTH)];
      bytes.get(index.end + END, comment);
    }
  }

  boolean canRestore() {
    return launcherSize == 0 || !zip64;
  }

  /**
   * Adds them to {@code fresh}, which is to replace {@code old}, and returns where the result is.
   */
  Path restore(Path old, Path fresh) throws IOException {
    if (launcherSize == 0 && comment.length == 0 && links.isEmpty()) {
      return fresh;
    }
    try (FileChannel file = FileChannel.open(fresh, READ, WRITE)) {
      Index index = Index.of(file);
      if (launcherSize > 0 && (index.zip64 || launcherSize + index.start > LARGEST_OFFSET)) {
        throw new IOException(NO_LAUNCHER_WITH_ZIP64);
      }
      ByteBuffer bytes = index.bytes;
      for (int entry : index.entries()) {
        shift(bytes, entry + OFFSET);
        if (links.contains(index.path(entry))) {
          bytes.put(entry + SYSTEM, UNIX).putChar(entry + MODE, (char) (LINK | 0777));
        }
      }
      shift(bytes, index.end + END_OFFSET);
      bytes.putChar(index.end + END_COMMENT_LENGTH, (char) comment.length);
      file.truncate(index.start).position(index.start);
      for (ByteBuffer part : List.of(bytes.limit(index.end + END), ByteBuffer.wrap(comment))) {
        while (part.hasRemaining()) {
          file.write(part);
        }
      }
    }
    if (launcherSize == 0) {
      return fresh;
    }
    Path whole = fresh.resolveSibling("launcher.zip");
    try (FileChannel out = FileChannel.open(whole, CREATE_NEW, WRITE)) {
      append(old, launcherSize, out);
      append(fresh, Files.size(fresh), out);
    }
    return whole;
  }

  private void shift(ByteBuffer bytes, int offsetField) {
    bytes.putInt(offsetField, bytes.getInt(offsetField) + (int) launcherSize);
  }

  private static void append(Path from, long length, FileChannel out) throws IOException {
    try (FileChannel in = FileChannel.open(from)) {
      for (long done = 0, step; done < length; done += step) {
        if ((step = in.transferTo(done, length - done, out)) <= 0) {
          throw new EOFException();
        }
      }
    }
  }

  private static ByteBuffer read(FileChannel file, long from, long to) throws IOException {
    ByteBuffer bytes = ByteBuffer.allocate(Math.toIntExact(to - from)).order(LITTLE_ENDIAN);
    while (bytes.hasRemaining()) {
      if (file.read(bytes, from + bytes.position()) < 0) {
        throw new EOFException();
      }
    }
    return bytes.flip();
  }

  private static long unsigned(ByteBuffer bytes, int at) {
    return Integer.toUnsignedLong(bytes.getInt(at));
  }
}
