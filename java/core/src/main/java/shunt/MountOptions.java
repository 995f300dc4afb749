package shunt;

import static java.util.Objects.requireNonNull;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;

/**
 * How to mount. Start from {@link #DEFAULT} or {@link #IMMUTABLE}, or {@link #parse} what a user
 * gave to {@code -o}. Instances do not change.
 */
public final class MountOptions {
  /** What the kernel may keep of names, attributes and bytes. */
  public enum Cache {
    /** Changes behind the mount show within a second. */
    AUTO,
    /** Nothing changes behind the mount without {@link Mount#invalidate}: all is kept for good. */
    EXCLUSIVE,
    /** Changes behind the mount show at once. */
    NONE
  }

  /** Writable, for the mounting user only, with {@link Cache#AUTO}. */
  public static final MountOptions DEFAULT = new MountOptions(Cache.AUTO, List.of());

  /**
   * {@code ro,cache=exclusive}, for data that does not change. The kernel opens and closes files
   * without asking, so reading a cached file sends no request at all. {@link PathFileSystem#open}
   * is called only when bytes are needed, and its handle is shared by all callers.
   */
  public static final MountOptions IMMUTABLE = DEFAULT.readOnly().cache(Cache.EXCLUSIVE);

  private static final String CACHE = "cache=";

  private final Cache cache;
  private final List<String> others;

  private MountOptions(Cache cache, List<String> others) {
    this.cache = requireNonNull(cache, "cache");
    this.others = others;
  }

  /** {@link #DEFAULT} {@linkplain #with with} a list such as {@code "ro,cache=exclusive"}. */
  public static MountOptions parse(String options) {
    return DEFAULT.with(options);
  }

  /**
   * Adds a comma-separated list of options; later ones win. {@link Mount#mount} refuses an unknown
   * one by name.
   *
   * @throws IllegalArgumentException for an unknown cache mode
   */
  public MountOptions with(String options) {
    Cache mode = cache;
    List<String> all = new ArrayList<>(others);
    for (String option : options.split(",", -1)) {
      if (option.startsWith(CACHE)) {
        mode = parseCache(option.substring(CACHE.length()));
      } else if (!option.isEmpty()) {
        all.add(option);
      }
    }
    return new MountOptions(mode, List.copyOf(all));
  }

  /** {@code ro}. */
  public MountOptions readOnly() {
    return with("ro");
  }

  /** {@code allow_other}: other users may use the mount, as far as its permission bits let them. */
  public MountOptions allowOther() {
    return with("allow_other");
  }

  /** {@code direct_io}: no page cache, so every read and write reaches its {@link Handle}. */
  public MountOptions directIo() {
    return with("direct_io");
  }

  /** {@code cache=}. */
  public MountOptions cache(Cache mode) {
    return new MountOptions(mode, others);
  }

  /** The cache mode. */
  public Cache cache() {
    return cache;
  }

  /**
   * For how long a change behind the mount may go unnoticed: what the cache mode says, or the
   * shorter of {@code attr_timeout=} and {@code entry_timeout=}.
   *
   * @throws NumberFormatException if one of those is not a number
   */
  public Duration lifetime() {
    double seconds = Math.min(seconds("attr_timeout="), seconds("entry_timeout="));
    return Duration.ofNanos((long) (seconds * 1e9));
  }

  private double seconds(String prefix) {
    // As CacheMode::ttl in the native library.
    double seconds =
        switch (cache) {
          case AUTO -> 0.9;
          case EXCLUSIVE -> Double.POSITIVE_INFINITY;
          case NONE -> 0;
        };
    for (String option : others) {
      if (option.startsWith(prefix)) {
        seconds = Double.parseDouble(option.substring(prefix.length()));
      }
    }
    return seconds;
  }

  /** Whether these say, as {@link #IMMUTABLE} does, that nothing changes while it is mounted. */
  public boolean isImmutable() {
    return cache == Cache.EXCLUSIVE && others.lastIndexOf("ro") > others.lastIndexOf("rw");
  }

  /** The options as {@code -o} takes them. */
  @Override
  public String toString() {
    List<String> all = new ArrayList<>(others);
    all.add(CACHE + cache.name().toLowerCase(Locale.ROOT));
    return String.join(",", all);
  }

  private static Cache parseCache(String value) {
    return switch (value) {
      case "auto" -> Cache.AUTO;
      case "exclusive" -> Cache.EXCLUSIVE;
      case "none" -> Cache.NONE;
      default ->
          throw new IllegalArgumentException(
              "cache=" + value + " is not one of auto, exclusive and none");
    };
  }
}
