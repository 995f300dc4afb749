package shunt;

/** The kinds of file, with their bits in {@code st_mode}. */
public enum FileType {
  FIFO(0x1000),
  CHARACTER_DEVICE(0x2000),
  DIRECTORY(0x4000),
  BLOCK_DEVICE(0x6000),
  FILE(0x8000),
  SYMLINK(0xA000),
  SOCKET(0xC000);

  private static final int MASK = 0xF000;
  private static final FileType[] ALL = values();

  private final int bits;

  FileType(int bits) {
    this.bits = bits;
  }

  /** This type's {@code S_IFMT} bits. */
  public int bits() {
    return bits;
  }

  /**
   * The type in a {@code st_mode}.
   *
   * @throws IllegalArgumentException if it names none
   */
  public static FileType ofMode(int mode) {
    for (FileType type : ALL) {
      if (type.bits == (mode & MASK)) {
        return type;
      }
    }
    throw new IllegalArgumentException(
        "mode 0" + Integer.toOctalString(mode) + " has no file type");
  }
}
