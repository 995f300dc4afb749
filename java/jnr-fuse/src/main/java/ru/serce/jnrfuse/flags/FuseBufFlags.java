package ru.serce.jnrfuse.flags;

import jnr.ffi.util.EnumMapper;

/** Where the bytes of a {@code FuseBuf} are. */
public enum FuseBufFlags implements EnumMapper.IntegerEnum {
  FUSE_BUF_IS_FD(1 << 1),
  FUSE_BUF_FD_SEEK(1 << 2),
  FUSE_BUF_FD_RETRY(1 << 3),
  NULL_VALUE(0);

  private final int bits;

  FuseBufFlags(int bits) {
    this.bits = bits;
  }

  @Override
  public int intValue() {
    return bits;
  }
}
