package shunt.hadoop;

import java.io.IOException;
import java.util.List;
import java.util.NavigableMap;
import java.util.concurrent.ConcurrentSkipListMap;
import org.apache.hadoop.fs.Path;

/** The files that are open, by their path in the mount. */
final class OpenFiles {
  final Departures<StoredFile> closing = new Departures<>();

  private final Backend backend;

  /** Changed only under this object's lock. */
  private final NavigableMap<String, StoredFile> byName = new ConcurrentSkipListMap<>();

  OpenFiles(Backend backend) {
    this.backend = backend;
  }

  /** Null if the file of that name is not open. */
  StoredFile get(String name) {
    StoredFile file = byName.get(name);
    return file == null || file.isDetached() ? null : file;
  }

  /** Those at any depth in a directory. */
  List<StoredFile> below(String directory) {
    String stem = directory.equals("/") ? "" : directory;
    // '0' is the character after '/'.
    return byName.subMap(stem + "/", stem + "0").values().stream()
        .filter(file -> !file.isDetached())
        .toList();
  }

  synchronized StoredFile acquire(String name, Path path) {
    StoredFile file = get(name);
    if (file == null) {
      byName.put(name, file = new StoredFile(backend, name, path));
    }
    file.opens++;
    return file;
  }

  void release(StoredFile file) throws IOException {
    synchronized (this) {
      if (--file.opens > 0) {
        return;
      }
      closing.announce(file);
      remove(file);
    }
    file.close();
  }

  synchronized void remove(StoredFile file) {
    byName.remove(file.name, file);
  }

  synchronized void move(StoredFile file, String name) {
    if (byName.remove(file.name, file)) {
      byName.put(name, file);
    }
    file.name = name;
  }
}
