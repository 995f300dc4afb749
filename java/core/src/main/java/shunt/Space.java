package shunt;

/**
 * What {@code df} shows.
 *
 * @param total the capacity, in bytes
 * @param free the bytes not in use
 * @param available the free bytes that ordinary users may take
 * @param files how many files fit, or 0 if there is no such limit
 * @param freeFiles how many more files fit
 */
public record Space(long total, long free, long available, long files, long freeFiles) {
  /** For a store that limits only bytes. */
  public static Space of(long total, long free) {
    return new Space(total, free, free, 0, 0);
  }
}
