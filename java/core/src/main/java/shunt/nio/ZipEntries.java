package shunt.nio;

import static java.nio.file.StandardOpenOption.DELETE_ON_CLOSE;
import static java.nio.file.StandardOpenOption.READ;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.channels.SeekableByteChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.Stream;
import java.util.zip.CRC32;
import java.util.zip.ZipException;

/** Makes up for zipfs, which checks no CRC, reads into the heap and keeps its scratch files. */
final class ZipEntries {
  private static final long LARGEST_ON_HEAP = 16 << 20;
  private static final int CHUNK = 64 << 10;

  private ZipEntries() {}

  static SeekableByteChannel read(Path entry) throws IOException {
    long expected = crc(entry);
    long size = Files.size(entry);
    boolean small = size <= LARGEST_ON_HEAP;
    SeekableByteChannel channel =
        small
            ? Files.newByteChannel(entry)
            : FileChannel.open(Files.createTempFile("shunt", null), READ, WRITE, DELETE_ON_CLOSE);
    try {
      if (!small) {
        try (InputStream bytes = Files.newInputStream(entry)) {
          bytes.transferTo(java.nio.channels.Channels.newOutputStream(channel));
        }
      }
      CRC32 sum = new CRC32();
      ByteBuffer chunk = ByteBuffer.allocate((int) Math.min(CHUNK, size + 1));
      for (channel.position(0); channel.read(chunk.clear()) > 0; ) {
        sum.update(chunk.flip());
      }
      if (expected > 0 && sum.getValue() != expected) {
        throw new ZipException(entry + " is damaged: its CRC is wrong");
      }
      return channel;
    } catch (IOException | RuntimeException e) {
      try (channel) {
        throw e;
      }
    }
  }

  /** A changed entry is saved with a new CRC, so the old one is checked while it is there. */
  static void verify(Path tree) throws IOException {
    try (Stream<Path> entries = Files.walk(tree)) {
      for (Path entry : entries.filter(Files::isRegularFile).toList()) {
        if (crc(entry) > 0) {
          read(entry).close();
        }
      }
    }
  }

  /** Empties the scratch file of an entry that is about to go. */
  static void freeScratch(Path entry) throws IOException {
    if (Files.isRegularFile(entry) && Files.size(entry) > 0 && crc(entry) <= 0) {
      try (FileChannel scratch = FileChannel.open(entry, READ, WRITE)) {
        scratch.truncate(0);
      }
    }
  }

  /** An entry that has been written through a file channel has none yet. */
  private static long crc(Path entry) throws IOException {
    return (Long) Files.getAttribute(entry, "zip:crc");
  }
}
