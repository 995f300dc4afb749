package shunt.hadoop;

import java.io.IOException;
import java.io.OutputStream;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import shunt.Buffer;

/**
 * Turns writes at offsets into one stream. Even a program that writes in order can have its writes
 * arrive out of it, so those that come early wait here, within a window, for the ones before them.
 */
final class Sequencer {
  /** How far past the end of the stream a write may reach. This bounds a file's memory. */
  static final int WINDOW = 32 << 20;

  private static final byte[] ZEROS = new byte[64 * 1024];

  private final NavigableMap<Long, byte[]> early = new TreeMap<>();
  private long streamed;
  private long size;

  Sequencer(long length) {
    streamed = length;
    size = length;
  }

  /** The length of the stream. */
  long streamed() {
    return streamed;
  }

  /** The size of the file, with what still waits. */
  long size() {
    return size;
  }

  /** Why a write cannot be taken; null if it can. */
  String objection(long offset, int length) {
    Map.Entry<Long, byte[]> before = early.isEmpty() ? null : early.lowerEntry(offset + length);
    if (offset < streamed
        || (before != null && before.getKey() + before.getValue().length > offset)) {
      return "the store cannot overwrite the bytes at offset " + offset;
    }
    if (offset > streamed && offset + length - streamed > WINDOW) {
      return "offset " + offset + " is too far past the " + streamed + " bytes written so far";
    }
    return null;
  }

  /** Takes a write to which there is no objection. */
  void write(Buffer data, long offset, OutputStream out) throws IOException {
    size = Math.max(size, offset + data.remaining());
    if (offset == streamed) {
      streamed += data.writeTo(out);
      catchUp(out);
    } else {
      byte[] bytes = new byte[data.remaining()];
      data.get(bytes, 0, bytes.length);
      early.put(offset, bytes);
    }
  }

  /**
   * Changes the size, unless that would cut off written bytes. What is added may still be written.
   */
  boolean resize(long newSize) {
    long written =
        early.isEmpty() ? streamed : early.lastKey() + early.lastEntry().getValue().length;
    if (newSize >= written) {
      size = newSize;
    }
    return newSize >= written;
  }

  /** Streams all that waits. What was never written is a hole, so zeros. */
  void drain(OutputStream out) throws IOException {
    while (streamed < size) {
      int gap =
          (int) Math.min(ZEROS.length, (early.isEmpty() ? size : early.firstKey()) - streamed);
      out.write(ZEROS, 0, gap);
      streamed += gap;
      catchUp(out);
    }
  }

  private void catchUp(OutputStream out) throws IOException {
    while (!early.isEmpty() && early.firstKey() == streamed) {
      byte[] bytes = early.pollFirstEntry().getValue();
      out.write(bytes);
      streamed += bytes.length;
    }
  }
}
