package ru.serce.jnrfuse.flags;

/** The flags of {@code setxattr}. */
public final class XAttrConstants {
  public static final int XATTR_CREATE = 1;
  public static final int XATTR_REPLACE = 2;

  private XAttrConstants() {}
}
