package shunt.hadoop;

import java.io.Closeable;
import java.io.IOException;

/** The bytes of one version, for any number of threads. Making one asks the store nothing. */
interface Source extends Closeable {
  /**
   * Fills the arrays with the bytes from {@code offset} on; {@code ESTALE} if the store no longer
   * has this version. Returns the version, in more detail if that came with the bytes.
   */
  Version read(long offset, byte[]... parts) throws IOException;

  @Override
  default void close() throws IOException {}
}
