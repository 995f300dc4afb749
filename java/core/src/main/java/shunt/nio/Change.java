package shunt.nio;

import java.io.IOException;

/** A change to a provider's names, run by whoever must hold a lock meanwhile. */
interface Change {
  void run() throws IOException;
}
