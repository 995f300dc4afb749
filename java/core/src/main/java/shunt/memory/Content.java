package shunt.memory;

import shunt.Buffer;
import shunt.ErrnoException;

/** Where a file's bytes are. The file keeps its size, and guards all calls. */
interface Content {
  /** Keeps nothing: reads give zeros. */
  Content NONE =
      new Content() {
        @Override
        public void read(Buffer into, long offset, int length) {
          into.putZeros(length);
        }

        @Override
        public void write(Buffer data, long offset) {
          data.skip(data.remaining());
        }

        @Override
        public void reserve(long from, long to) {}

        @Override
        public void clear(long from, long to) {}

        @Override
        public long allocated() {
          return 0;
        }
      };

  void read(Buffer into, long offset, int length);

  /** Stops early when space runs out, and throws only if it could take nothing. */
  void write(Buffer data, long offset) throws ErrnoException;

  /** Makes sure that writes to a range will find space. */
  void reserve(long from, long to) throws ErrnoException;

  /** Makes a range read as zeros, and frees what it can. */
  void clear(long from, long to);

  long allocated();
}
