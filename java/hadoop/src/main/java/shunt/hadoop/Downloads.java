package shunt.hadoop;

import java.io.Closeable;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import shunt.hadoop.Blocks.Block;
import shunt.hadoop.Catalog.Known;
import shunt.hadoop.StoreErrors.Action;
import shunt.hadoop.Version.Detail;

/**
 * Gets blocks from memory, the disk cache or the store, now or in the background. What fails in the
 * background is never reported: a reader then asks the store itself, and gets its own error.
 */
final class Downloads implements Closeable {
  private static final int THREADS = 64;
  private static final int IDLE_SECONDS = 30;
  private static final int CLOSING_SECONDS = 15;

  final Blocks blocks;
  final boolean prefetches;

  private final Store store;
  private final Catalog catalog;

  /** May be null. */
  private final DiskCache disk;

  private final ThreadPoolExecutor pool =
      new ThreadPoolExecutor(
          THREADS,
          THREADS,
          IDLE_SECONDS,
          TimeUnit.SECONDS,
          new LinkedBlockingQueue<>(),
          Downloads::daemon,
          (task, closed) -> {});

  Downloads(Store store, Catalog catalog, Blocks blocks, DiskCache disk, boolean prefetches) {
    this.store = store;
    this.catalog = catalog;
    this.blocks = blocks;
    this.disk = disk;
    this.prefetches = prefetches;
    pool.allowCoreThreadTimeOut(true);
  }

  private static Thread daemon(Runnable work) {
    Thread thread = new Thread(work, "shunt-prefetch");
    thread.setDaemon(true);
    return thread;
  }

  boolean keepsOnDisk(Version version) {
    return disk != null && version.detail != Detail.UNSETTLED;
  }

  /** Whether a block is at hand, or on its way. */
  boolean has(Version version, long index) {
    String key = version.key(index);
    return blocks.has(key) || (keepsOnDisk(version) && disk.has(key));
  }

  /** A block with its bytes, for the caller to release. */
  Block load(Version version, Source source, long index) throws IOException {
    while (true) {
      Block block = blocks.take(version.key(index));
      if (block != null) {
        if (block.bytes.join() != null) {
          return block;
        }
      } else if ((block = blocks.add(version, index, false)) != null) {
        fillNow(version, source, block);
        return block;
      }
    }
  }

  /** Makes sure of a file's first block. */
  void loadStart(Version version) throws IOException {
    try (Source source = store.open(version)) {
      blocks.release(load(version, source, 0), 0);
    }
  }

  private void fillNow(Version version, Source source, Block block) throws IOException {
    try {
      byte[] cached = keepsOnDisk(version) ? disk.get(block.key, () -> blocks.array(block)) : null;
      if (cached != null) {
        block.bytes.complete(cached);
      } else {
        fill(version, source, List.of(block));
      }
    } finally {
      abandon(List.of(block));
    }
  }

  /** Makes room for those of a range of blocks that are not at hand. They must then be fetched. */
  List<Block> reserve(Version version, long first, long end, boolean hold) {
    List<Block> reserved = new ArrayList<>();
    for (long index = first; index < end; index++) {
      Block block =
          keepsOnDisk(version) && disk.has(version.key(index))
              ? null
              : blocks.add(version, index, hold);
      if (block != null) {
        reserved.add(block);
      }
    }
    return reserved;
  }

  /** Fills reserved blocks, with one request for each run of neighbours. */
  void fetch(Version version, Source source, List<Block> reserved) throws IOException {
    try {
      for (int start = 0, end = 1; start < reserved.size(); end++) {
        if (end == reserved.size()
            || reserved.get(end).offset != reserved.get(end - 1).offset + Blocks.SIZE) {
          fill(version, source, reserved.subList(start, end));
          start = end;
        }
      }
    } finally {
      abandon(reserved);
      reserved.forEach(block -> blocks.release(block, 0));
    }
  }

  private void fill(Version version, Source source, List<Block> run) throws IOException {
    byte[][] parts = run.stream().map(blocks::array).toArray(byte[][]::new);
    long askedAt = System.nanoTime();
    Version described = source.read(run.get(0).offset, parts);
    if (described.detail != version.detail) {
      catalog.put(version.path, new Known(described, askedAt));
    }
    for (int i = 0; i < parts.length; i++) {
      run.get(i).bytes.complete(parts[i]);
    }
    for (int i = 0; i < parts.length && keepsOnDisk(version); i++) {
      // While the disk has room, prefetching need not wait for room in memory.
      if (disk.put(run.get(i).key, parts[i]) && disk.hasRoom()) {
        blocks.letGo(run.get(i));
      }
    }
  }

  /** Releases whoever waits for those that have not been filled. */
  private void abandon(List<Block> reserved) {
    for (Block block : reserved) {
      if (!block.bytes.isDone()) {
        blocks.drop(block);
        block.bytes.complete(null);
      }
    }
  }

  void inBackground(Action task) {
    pool.execute(
        () -> {
          try {
            task.run();
          } catch (IOException | RuntimeException e) {
            StoreErrors.LOG.log(Level.DEBUG, "a prefetch has failed", e);
          }
        });
  }

  @Override
  public void close() throws IOException {
    try (disk) {
      pool.shutdown();
      pool.getQueue().clear();
      if (!pool.awaitTermination(CLOSING_SECONDS, TimeUnit.SECONDS)) {
        pool.shutdownNow();
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }
}
