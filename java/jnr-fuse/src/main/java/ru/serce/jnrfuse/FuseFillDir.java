package ru.serce.jnrfuse;

import java.nio.ByteBuffer;
import jnr.ffi.Pointer;
import jnr.ffi.Struct;
import ru.serce.jnrfuse.struct.FileStat;
import shunt.Names;

/** Takes the entries of {@link FuseFS#readdir}. */
public interface FuseFillDir {
  /**
   * Adds an entry, and returns 0: there is always room.
   *
   * @param stat may be null; only the file type in it is used
   * @param next the offset of the next entry, or 0 if the whole directory is listed in one call
   */
  int apply(Pointer listing, ByteBuffer name, Pointer stat, long next);

  default int apply(Pointer listing, String name, FileStat stat, long next) {
    return apply(
        listing,
        ByteBuffer.wrap(Names.encode(name)),
        stat == null ? null : Struct.getMemory(stat),
        next);
  }
}
