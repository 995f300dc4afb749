package shunt;

import java.io.IOException;
import java.lang.System.Logger.Level;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import shunt.Nodes.Link;

/**
 * Lets a program open a file that a rename has replaced since the kernel looked it up.
 *
 * <p>Such a file has no path. ESTALE makes the kernel try again, but only once, and a file that is
 * replaced in a loop wins twice. So from the first such race on, a file is opened before it is
 * replaced, and stays open until the kernel forgets it.
 */
final class ReplacedFiles {
  private final PathFileSystem fileSystem;
  private final Map<Long, OpenFile> held = new ConcurrentHashMap<>();
  private volatile boolean raced;

  ReplacedFiles(PathFileSystem fileSystem) {
    this.fileSystem = fileSystem;
  }

  void openCameTooLate() {
    raced = true;
  }

  /** Called with the claimed link, which may be null, that a rename is about to replace. */
  void hold(Link victim) {
    if (!raced
        || victim == null
        || victim.node.last().type() != FileType.FILE
        || held.containsKey(victim.node.number)) {
      return;
    }
    try {
      held.put(
          victim.node.number,
          OpenFile.register(
              victim.node, fileSystem.open(victim.path(), OpenFlags.READ), OpenFlags.READ));
    } catch (IOException e) {
      Bridge.LOG.log(Level.DEBUG, "a late reader could not have opened the file either", e);
    }
  }

  void forgotten(long number) {
    try (OpenFile file = held.isEmpty() ? null : held.remove(number)) {
      // Closing is all there is to do.
    } catch (IOException e) {
      Bridge.LOG.log(Level.ERROR, "closing a replaced file failed", e);
    }
  }

  void unmounted() {
    List.copyOf(held.keySet()).forEach(this::forgotten);
  }
}
