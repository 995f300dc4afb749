package shunt.hadoop;

import java.io.Closeable;
import java.io.IOException;
import java.nio.channels.ClosedChannelException;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import shunt.Buffer;
import shunt.hadoop.Blocks.Block;

/**
 * Reads one version of a file. Reads in order get whole blocks, fetched in parallel and further
 * ahead the longer they go on. A read from nowhere gets just its bytes.
 */
final class Reader implements Closeable {
  /** How far the kernel's own read-ahead reorders a program's reads. */
  private static final int SLACK = 256 << 10;

  /** After so many bytes, reads count as being in order. */
  private static final int STREAK = 256 << 10;

  private static final int AHEAD_PER_BYTE_READ = 4;
  private static final int MOST_AHEAD = 64;
  private static final int MOST_PER_REQUEST = 8;
  private static final int MOST_STREAMS = 16;

  /** One pass through the file; threads and processes may each have theirs. */
  private static final class Stream {
    long end;
    long streak;
    long requested;
  }

  /** Shares the memory for reading ahead among the streams of all files. */
  static final class Shares {
    private static final long IDLE = TimeUnit.SECONDS.toNanos(2);

    private final Map<Stream, Long> lastUse = new HashMap<>();

    private synchronized int countWith(Stream stream) {
      long now = System.nanoTime();
      lastUse.put(stream, now);
      lastUse.values().removeIf(used -> now - used > IDLE);
      return lastUse.size();
    }

    private synchronized void end(Stream stream) {
      lastUse.remove(stream);
    }
  }

  private final Version version;
  private final Source source;
  private final Downloads downloads;
  private final Shares shares;
  private final Deque<Stream> streams = new ArrayDeque<>(1);
  private volatile boolean closed;

  Reader(Version version, Source source, Downloads downloads, Shares shares) {
    this.version = version;
    this.source = source;
    this.downloads = downloads;
    this.shares = shares;
  }

  /** Reads from {@code offset} until the buffer is full, or up to {@code limit}. */
  void read(Buffer into, long offset, long limit) throws IOException {
    long end = Math.min(Math.min(limit, version.size()), offset + into.remaining());
    if (offset >= end) {
      return;
    }
    boolean wholeBlocks =
        Blocks.count(version) == 1 || follow(offset, end) || downloads.keepsOnDisk(version);
    while (offset < end) {
      long index = offset / Blocks.SIZE;
      if (!wholeBlocks && !downloads.has(version, index)) {
        byte[] bytes = new byte[(int) (end - offset)];
        source.read(offset, bytes);
        into.put(bytes, 0, bytes.length);
        return;
      }
      Block block = downloads.load(version, source, index);
      int start = (int) (offset - block.offset);
      int count =
          into.put(block.bytes.join(), start, (int) Math.min(block.length - start, end - offset));
      downloads.blocks.release(block, count);
      offset += count;
    }
  }

  /** Returns whether the read is in order, and if so reads ahead. */
  private synchronized boolean follow(long offset, long end) {
    Stream stream =
        streams.stream()
            .filter(known -> Math.abs(offset - known.end) <= SLACK)
            .findFirst()
            .orElseGet(Stream::new);
    streams.remove(stream);
    streams.addFirst(stream);
    if (streams.size() > MOST_STREAMS) {
      streams.removeLast();
    }
    stream.streak += Math.max(0, end - Math.max(offset, stream.end));
    stream.end = Math.max(stream.end, end);
    if (stream.streak >= STREAK && downloads.prefetches) {
      readAhead(stream);
    }
    // From the start, most programs go on to the end.
    return stream.streak >= STREAK || stream.streak >= stream.end;
  }

  private void readAhead(Stream stream) {
    long share = downloads.blocks.spareRoom() / 2 / shares.countWith(stream);
    long window =
        Math.min(
            MOST_AHEAD,
            Math.min(share, stream.streak * AHEAD_PER_BYTE_READ + Blocks.SIZE) / Blocks.SIZE);
    long perRequest = Math.max(1, Math.min(MOST_PER_REQUEST, window / 4));
    long next = (stream.end - 1) / Blocks.SIZE + 1;
    long count = Blocks.count(version);
    for (long first = Math.max(stream.requested, next);
        first < count && first + perRequest <= next + window;
        first += perRequest) {
      stream.requested = Math.min(count, first + perRequest);
      List<Block> reserved = downloads.reserve(version, first, stream.requested, false);
      if (!reserved.isEmpty()) {
        downloads.inBackground(() -> downloads.fetch(version, this::readIfOpen, reserved));
      }
    }
  }

  private Version readIfOpen(long offset, byte[]... parts) throws IOException {
    if (closed) {
      throw new ClosedChannelException();
    }
    return source.read(offset, parts);
  }

  @Override
  public synchronized void close() throws IOException {
    closed = true;
    streams.forEach(shares::end);
    source.close();
  }
}
