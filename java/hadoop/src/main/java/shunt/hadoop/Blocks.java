package shunt.hadoop;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/**
 * Pieces of files in memory, from when they are asked for until they have been read. After that the
 * kernel has them.
 *
 * <p>A block is <em>held</em> for a reader that may come at any point of an epoch, or else is
 * <em>spare</em>, and makes way for newer ones. Held blocks do not, so a data set larger than
 * memory is fetched once, as room comes free.
 *
 * <p>Arrays are used again, which spares the collector from copying all that is read ahead. So
 * whoever gets a block from {@link #add} or {@link #take} must {@link #release} it, once.
 */
final class Blocks {
  /** Just under a mebibyte, since the collector gives a larger array two. */
  static final int SIZE = (1 << 20) - 4096;

  /** A block's own objects and key. */
  private static final int OVERHEAD = 512;

  private static final long IDLE = TimeUnit.MINUTES.toNanos(1);
  private static final long LONGEST_HOLD = TimeUnit.MINUTES.toNanos(30);

  static final class Block {
    final String key;
    final long offset;
    final int length;

    /** Null if they could not be fetched. */
    final CompletableFuture<byte[]> bytes = new CompletableFuture<>();

    private final long addedAt = System.nanoTime();
    private int delivered;
    private int users = 1;
    private boolean dropped;

    private Block(String key, long offset, int length) {
      this.key = key;
      this.offset = offset;
      this.length = length;
    }

    private int weight() {
      return length + OVERHEAD;
    }
  }

  private final long capacity;
  private final Map<String, Block> held = new LinkedHashMap<>();
  private final Map<String, Block> spare = new LinkedHashMap<>(16, 0.75f, true);
  private final Deque<byte[]> unused = new ArrayDeque<>();
  private final long mostUnused;
  private long heldBytes;
  private long spareBytes;
  private long lastHit = System.nanoTime();

  Blocks(long memory) {
    mostUnused = memory / 12 / SIZE;
    capacity = memory - mostUnused * SIZE;
  }

  static long count(Version version) {
    return (version.size() + SIZE - 1) / SIZE;
  }

  synchronized long spareRoom() {
    return capacity - heldBytes;
  }

  synchronized boolean has(String key) {
    return held.containsKey(key) || spare.containsKey(key);
  }

  /** For a reader. Null if the block is not here. */
  synchronized Block take(String key) {
    Block block = held.get(key);
    if (block != null) {
      lastHit = System.nanoTime();
      letGo(block);
    } else if ((block = spare.get(key)) == null) {
      return null;
    }
    block.users++;
    return block;
  }

  /** Room for a block's bytes. */
  byte[] array(Block block) {
    byte[] used;
    synchronized (this) {
      used = block.length == SIZE ? unused.poll() : null;
    }
    return used != null ? used : new byte[block.length];
  }

  /** Whether so many more bytes may be held, if need be in place of some that nobody came for. */
  synchronized boolean canHold(long bytes) {
    long now = System.nanoTime();
    while (heldBytes + bytes > capacity / 3 * 2) {
      Block oldest = held.isEmpty() ? null : held.values().iterator().next();
      if (oldest == null || now - oldest.addedAt < (now - lastHit > IDLE ? IDLE : LONGEST_HOLD)) {
        return false;
      }
      letGo(oldest);
    }
    return true;
  }

  /** Adds a block for the caller to fill or to drop. Null if it is here already. */
  synchronized Block add(Version version, long index, boolean hold) {
    String key = version.key(index);
    if (has(key)) {
      return null;
    }
    long offset = index * SIZE;
    Block block = new Block(key, offset, (int) Math.min(SIZE, version.size() - offset));
    long room = capacity - heldBytes - block.weight();
    while (spareBytes > room && !spare.isEmpty()) {
      drop(spare.values().iterator().next());
    }
    (hold ? held : spare).put(key, block);
    heldBytes += hold ? block.weight() : 0;
    spareBytes += hold ? 0 : block.weight();
    return block;
  }

  /** Makes a held block a spare one. */
  synchronized void letGo(Block block) {
    if (held.remove(block.key, block)) {
      heldBytes -= block.weight();
      spare.put(block.key, block);
      spareBytes += block.weight();
    }
  }

  /**
   * Ends a use, in which the kernel got {@code delivered} of the bytes. They are counted, since its
   * reads of one block may come in any order.
   */
  synchronized void release(Block block, int delivered) {
    block.delivered += delivered;
    if (block.delivered >= block.length) {
      drop(block);
    }
    block.users--;
    recycle(block);
  }

  synchronized void drop(Block block) {
    letGo(block);
    if (spare.remove(block.key, block)) {
      spareBytes -= block.weight();
      block.dropped = true;
      recycle(block);
    }
  }

  private void recycle(Block block) {
    byte[] bytes = block.bytes.getNow(null);
    if (block.dropped
        && block.users == 0
        && bytes != null
        && bytes.length == SIZE
        && unused.size() < mostUnused) {
      unused.push(bytes);
    }
  }
}
