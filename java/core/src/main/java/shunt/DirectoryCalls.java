package shunt;

import java.io.IOException;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import shunt.Nodes.Link;

/** The operations on open directories. Each holds a listing, whose indexes are its offsets. */
final class DirectoryCalls {
  /** The attributes may be null, and then the type too. */
  private record Entry(String name, FileType type, Attributes attributes) {}

  private static final class Snapshot implements Listing {
    final long takenAt = System.nanoTime();
    final List<Entry> entries = new ArrayList<>();
    private final String path;

    Snapshot(String path) {
      this.path = path;
    }

    @Override
    public void add(String name, Attributes attributes) {
      add(new Entry(name, attributes.type(), attributes));
    }

    @Override
    public void add(String name, FileType type) {
      add(new Entry(name, type, null));
    }

    @Override
    public void add(String name) {
      add(new Entry(name, null, null));
    }

    private synchronized void add(Entry entry) {
      String name = entry.name;
      if (name.equals(".") || name.equals("..")) {
        return;
      }
      // The kernel would fail the whole listing for one such name.
      if (name.isEmpty()
          || name.indexOf('/') >= 0
          || name.indexOf(0) >= 0
          || Names.encode(name).length > NameCalls.NAME_MAX) {
        Bridge.LOG.log(
            Level.WARNING,
            "\""
                + Names.printable(name)
                + "\" in "
                + Names.printable(path)
                + " is left out: Linux allows no such name");
      } else {
        entries.add(entry);
      }
    }
  }

  /** The kernel never reads one open directory from two threads at once. */
  private static final class Directory {
    final long number;
    volatile Snapshot snapshot;

    Directory(long number) {
      this.number = number;
    }
  }

  private static final int DOTS = 2;

  private final PathFileSystem fileSystem;
  private final Nodes nodes;
  private final Slots<Directory> directories = new Slots<>();

  DirectoryCalls(PathFileSystem fileSystem, Nodes nodes) {
    this.fileSystem = fileSystem;
    this.nodes = nodes;
  }

  void open(Call call) {
    long handle = directories.add(new Directory(call.getLong()));
    call.reply().put(handle);
  }

  /** Answers with the name at an offset, or an empty one at the end, its type and its number. */
  void name(Call call) throws IOException {
    Directory directory = directories.get(call.getLong());
    long offset = call.getLong();
    Link link = nodes.pin(directory.number);
    try {
      if (offset == 0 || directory.snapshot == null) {
        Snapshot snapshot = new Snapshot(call.about(link.path()));
        fileSystem.list(link.path(), snapshot);
        directory.snapshot = snapshot;
      }
      List<Entry> entries = directory.snapshot.entries;
      if (offset < DOTS) {
        reply(
            call,
            offset == 0 ? "." : "..",
            FileType.DIRECTORY,
            offset == 0 ? directory.number : link.parentNumber());
      } else if (offset - DOTS < entries.size()) {
        Entry entry = entries.get((int) offset - DOTS);
        if (entry.type == null) {
          entry = examine(call, link, entry.name);
          entries.set((int) offset - DOTS, entry);
        }
        long fileId = entry.attributes == null ? 0 : entry.attributes.fileId();
        reply(call, entry.name, entry.type, nodes.numberOf(link, entry.name, fileId));
      } else {
        reply(call, "", FileType.FILE, 0);
      }
    } finally {
      nodes.unpin(link);
    }
  }

  private Entry examine(Call call, Link directory, String name) {
    try {
      Attributes attributes = AttributeCalls.fetch(fileSystem, call, directory.resolve(name));
      return new Entry(name, attributes.type(), attributes);
    } catch (IOException e) {
      // One bad entry must not hide the others. Whoever looks at it gets the error.
      return new Entry(name, FileType.FILE, null);
    }
  }

  private static void reply(Call call, String name, FileType type, long number) throws IOException {
    call.reply().put(Names.encode(name));
    call.put(type.bits());
    call.put(number);
  }

  /** Answers with whether the entry at an offset has good attributes; then with them. */
  void entry(Call call) throws IOException {
    Directory directory = directories.get(call.getLong());
    long offset = call.getLong();
    Snapshot snapshot = directory.snapshot;
    Entry entry = offset < DOTS ? null : snapshot.entries.get((int) offset - DOTS);
    Node node = null;
    if (entry != null && entry.attributes != null) {
      Link link = nodes.pin(directory.number);
      try {
        node = nodes.enterListed(link, entry.name, entry.attributes, snapshot.takenAt);
      } finally {
        nodes.unpin(link);
      }
    }
    call.reply().put(node != null);
    if (node != null) {
      Duration age = entry.attributes.age().plusNanos(System.nanoTime() - snapshot.takenAt);
      call.put(node, entry.attributes.withAge(age));
    }
  }

  void sync(Call call) throws IOException {
    nodes.with(
        call,
        call.getLong(),
        path -> {
          fileSystem.syncDirectory(path);
          return null;
        });
  }

  void release(Call call) {
    directories.remove(call.getLong());
  }
}
