package shunt.nio;

import java.io.IOException;
import java.nio.file.Path;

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
}
