package shunt.nio;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.channels.SeekableByteChannel;
import shunt.Errno;

/** The ways of growing a file that channels lack. They may move the channel's position. */
final class Channels {
  private static final ByteBuffer ZEROS = ByteBuffer.allocate(64 * 1024).asReadOnlyBuffer();

  private Channels() {}

  static void resize(SeekableByteChannel channel, long size) throws IOException {
    if (size <= channel.size()) {
      channel.truncate(size);
    } else if (channel instanceof FileChannel sparse) {
      sparse.write(ZEROS.slice(0, 1), size - 1);
    } else {
      fillTo(channel, size);
    }
  }

  static void allocate(SeekableByteChannel channel, long end, boolean keepSize) throws IOException {
    if (keepSize) {
      throw Errno.EOPNOTSUPP.exception();
    }
    fillTo(channel, end);
  }

  static void fillTo(SeekableByteChannel channel, long end) throws IOException {
    for (long size = channel.size(); size < end; ) {
      size +=
          channel
              .position(size)
              .write(ZEROS.slice(0, (int) Math.min(ZEROS.capacity(), end - size)));
    }
  }
}
