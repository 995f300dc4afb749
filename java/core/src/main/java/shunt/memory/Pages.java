package shunt.memory;

import java.util.Arrays;
import shunt.Buffer;
import shunt.ErrnoException;

/**
 * Sparse content, in pages under a table of two levels. Whatever is missing is a hole: a group, a
 * page, or the end of a page, so that a small file takes little more than its bytes.
 */
final class Pages implements Content {
  /** As on ext4. */
  static final long LARGEST_FILE = 1L << 44;

  private static final int PAGE = 1 << 16;
  private static final int GROUP = 1 << 14;
  private static final int SMALLEST_PAGE = 512;
  private static final byte[] HOLE = {};

  private final Budget budget;
  private byte[][][] groups = {};
  private long allocated;

  Pages(Budget budget) {
    this.budget = budget;
  }

  @Override
  public void read(Buffer into, long offset, int length) {
    for (long end = offset + length; offset < end; ) {
      byte[] page = page(offset / PAGE);
      int start = (int) (offset % PAGE);
      int wanted = (int) Math.min(PAGE - start, end - offset);
      int held =
          start < page.length ? into.put(page, start, Math.min(wanted, page.length - start)) : 0;
      into.putZeros(wanted - held);
      offset += wanted;
    }
  }

  @Override
  public void write(Buffer data, long offset) throws ErrnoException {
    for (long at = offset; data.remaining() > 0; ) {
      int start = (int) (at % PAGE);
      int count = Math.min(PAGE - start, data.remaining());
      try {
        at += data.get(grow(at / PAGE, start + count), start, count);
      } catch (ErrnoException full) {
        if (at == offset) {
          throw full;
        }
        return;
      }
    }
  }

  @Override
  public void reserve(long from, long to) throws ErrnoException {
    // Refuse a hopeless request before it has taken all that is left.
    long atLeast = Math.max(0, to - from - allocated);
    budget.take(atLeast);
    budget.giveBack(atLeast);
    for (long index = from / PAGE; index * PAGE < to; index++) {
      grow(index, (int) Math.min(PAGE, to - index * PAGE));
    }
  }

  @Override
  public void clear(long from, long to) {
    for (int group = (int) (from / PAGE / GROUP); group < groups.length; group++) {
      byte[][] pages = groups[group];
      long first = (long) group * GROUP;
      for (int i = (int) Math.max(0, from / PAGE - first); pages != null && i < pages.length; i++) {
        long base = (first + i) * PAGE;
        if (base >= to) {
          return;
        }
        byte[] page = pages[i] == null ? HOLE : pages[i];
        int start = (int) Math.min(page.length, Math.max(0, from - base));
        int end = (int) Math.min(page.length, to - base);
        if (start == 0 && end == page.length) {
          pages[i] = null;
          allocated -= page.length;
          budget.giveBack(page.length);
        } else {
          Arrays.fill(page, start, end, (byte) 0);
        }
      }
    }
  }

  @Override
  public long allocated() {
    return allocated;
  }

  private byte[] page(long index) {
    byte[][] pages = index / GROUP < groups.length ? groups[(int) (index / GROUP)] : null;
    byte[] page =
        pages != null && index % GROUP < pages.length ? pages[(int) (index % GROUP)] : null;
    return page == null ? HOLE : page;
  }

  /** The page, at least {@code length} bytes long. */
  private byte[] grow(long index, int length) throws ErrnoException {
    byte[] old = page(index);
    if (old.length >= length) {
      return old;
    }
    int size = index > 0 ? PAGE : Math.max(SMALLEST_PAGE, roundUp(length));
    budget.take(size - old.length);
    allocated += size - old.length;
    int group = (int) (index / GROUP);
    int slot = (int) (index % GROUP);
    if (group >= groups.length) {
      groups = Arrays.copyOf(groups, group + 1);
    }
    byte[][] pages = groups[group] == null ? new byte[1][] : groups[group];
    groups[group] = slot < pages.length ? pages : Arrays.copyOf(pages, roundUp(slot + 1));
    groups[group][slot] = Arrays.copyOf(old, size);
    return groups[group][slot];
  }

  /** To a power of two. */
  private static int roundUp(int number) {
    return Integer.highestOneBit(number * 2 - 1);
  }
}
