package shunt.hadoop;

import static java.util.Objects.requireNonNull;

import java.nio.file.Path;

/** What a {@link HadoopFileSystem} may use of this machine. Instances do not change. */
public final class StoreOptions {
  private static final long LEAST_MEMORY = 16 << 20;
  private static final long LEAST_CACHE = 1 << 20;
  private static final long HEAP = Runtime.getRuntime().maxMemory();

  /**
   * Prefetches, within 512 MiB or a quarter of the heap if that is less. Stages in {@code
   * java.io.tmpdir}, and has no disk cache.
   */
  public static final StoreOptions DEFAULT =
      new StoreOptions(
          Math.max(LEAST_MEMORY, Math.min(512 << 20, HEAP / 4)),
          true,
          Path.of(System.getProperty("java.io.tmpdir")),
          null,
          0);

  final long memory;
  final boolean prefetches;
  final Path stageDirectory;

  /** Null for no disk cache. */
  final Path cacheDirectory;

  final long cacheSize;

  private StoreOptions(
      long memory, boolean prefetches, Path stageDirectory, Path cacheDirectory, long cacheSize) {
    this.memory = memory;
    this.prefetches = prefetches;
    this.stageDirectory = stageDirectory;
    this.cacheDirectory = cacheDirectory;
    this.cacheSize = cacheSize;
  }

  /**
   * {@code memory=}: the heap for fetched bytes, attributes and listings.
   *
   * @throws IllegalArgumentException for less than 16 MiB, or more than half of the heap
   */
  public StoreOptions memory(long bytes) {
    if (bytes < LEAST_MEMORY) {
      throw new IllegalArgumentException("memory= must be at least 16M");
    }
    if (bytes > HEAP / 2) {
      throw new IllegalArgumentException(
          "memory= can be at most " + (HEAP >> 21) + "M with this heap; raise java's -Xmx");
    }
    return new StoreOptions(bytes, prefetches, stageDirectory, cacheDirectory, cacheSize);
  }

  /** {@code noprefetch}: asks the store only for what programs ask for. */
  public StoreOptions withoutPrefetch() {
    return new StoreOptions(memory, false, stageDirectory, cacheDirectory, cacheSize);
  }

  /** {@code stage_dir=}: where files wait while they are written. */
  public StoreOptions stageIn(Path directory) {
    return new StoreOptions(
        memory, prefetches, requireNonNull(directory, "directory"), cacheDirectory, cacheSize);
  }

  /**
   * {@code cache_dir=} and {@code cache_size=}: keeps up to {@code bytes} of what is read in a
   * directory, which is made if it is missing, and which one mount can use at a time.
   *
   * @throws IllegalArgumentException for less than 1 MiB
   */
  public StoreOptions diskCache(Path directory, long bytes) {
    if (bytes < LEAST_CACHE) {
      throw new IllegalArgumentException("cache_size= must be at least 1M");
    }
    return new StoreOptions(
        memory, prefetches, stageDirectory, requireNonNull(directory, "directory"), bytes);
  }
}
