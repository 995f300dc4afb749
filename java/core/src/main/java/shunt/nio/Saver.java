package shunt.nio;

import java.io.IOException;
import java.nio.channels.SeekableByteChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Optional;
import shunt.Attributes;

/** Makes changes durable, for a provider that would keep them to itself until it is closed. */
interface Saver {
  /** For the other providers. */
  Saver NONE = new Saver() {};

  /** Notes that a path has been made, changed or removed. */
  default void changed(Path path) {}

  /** Returns once all changes noted so far are durable. */
  default void save() throws IOException {}

  /** Runs a removal or a move, which a save must see whole or not at all. */
  default void whileNotSaving(Change change) throws IOException {
    change.run();
  }

  /** Comes before a file is deleted or replaced, while not saving. */
  default void removing(Path file) throws IOException {}

  /** Comes after a directory is deleted, while not saving. */
  default void removedDirectory(Path directory) {
    changed(directory);
  }

  /** Comes after a move, while not saving. */
  default void moved(Path from, Path to) throws IOException {
    changed(from);
    changed(to);
  }

  /** Keeps attributes in the provider's stead, or returns false if they would not last. */
  default boolean hold(Path directory, Attributes attributes) {
    return false;
  }

  /** The attributes that count instead of the provider's. */
  default Optional<Attributes> held(Path path) {
    return Optional.empty();
  }

  /** Comes before a change that keeps a file's bytes, and so could hide damage to them. */
  default void verify(Path tree) throws IOException {}

  /** Opens a file for reading, in the way that suits the provider. */
  default SeekableByteChannel read(Path file) throws IOException {
    return Files.newByteChannel(file);
  }
}
