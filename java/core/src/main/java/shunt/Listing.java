package shunt;

/** Collects a directory's entries. {@code "."} and {@code ".."} are supplied for you. */
public interface Listing {
  /** Adds an entry with its attributes, which saves asking for them one by one. */
  void add(String name, Attributes attributes);

  /** Adds an entry of which only the type is at hand, which is enough for {@code find}. */
  void add(String name, FileType type);

  /**
   * Adds an entry whose attributes {@link PathFileSystem#attributes} gives when they are needed.
   */
  void add(String name);
}
