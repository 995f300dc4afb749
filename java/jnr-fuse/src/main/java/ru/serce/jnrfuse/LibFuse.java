package ru.serce.jnrfuse;

import jnr.ffi.Pointer;
import ru.serce.jnrfuse.struct.FuseBufvec;
import ru.serce.jnrfuse.struct.FuseContext;

/** The functions of libfuse that a file system calls. Here they are Java: there is no libfuse. */
public interface LibFuse {
  /** The bytes in a vector. */
  long fuse_buf_size(FuseBufvec vector);

  /** Copies as much as fits, and returns how much, or a negated error number. */
  long fuse_buf_copy(FuseBufvec to, FuseBufvec from, int flags);

  /** Who is calling. */
  FuseContext fuse_get_context();

  /** Unmounts. */
  void fuse_exit(Pointer fuse);
}
