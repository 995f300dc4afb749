package shunt.hadoop;

import java.time.Instant;
import java.time.format.DateTimeParseException;
import java.util.Map;
import java.util.Optional;

/**
 * What a store has no field for, kept as S3's user metadata or as Alluxio's extended attributes.
 */
final class Notes {
  static final String IDENTITY = "shunt-file";
  static final String MODE = "shunt-mode";
  static final String ACCESSED = "shunt-atime";
  static final String MODIFIED = "shunt-mtime";

  /** When the times were set. */
  static final String NOTED = "shunt-noted";

  private Notes() {}

  /** Anyone can write a note, and one that makes no sense counts as none. */
  static Optional<Instant> time(Map<String, String> notes, String name) {
    try {
      return Optional.ofNullable(notes.get(name)).map(Instant::parse);
    } catch (DateTimeParseException e) {
      return Optional.empty();
    }
  }

  static Optional<Integer> permissions(Map<String, String> notes) {
    return Optional.ofNullable(notes.get(MODE))
        .filter(text -> text.matches("[0-7]{1,4}"))
        .map(text -> Integer.parseInt(text, 8) & Store.PERMISSION_BITS);
  }
}
