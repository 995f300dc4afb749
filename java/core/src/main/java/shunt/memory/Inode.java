package shunt.memory;

import java.time.Instant;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import shunt.Attributes;
import shunt.Buffer;
import shunt.Errno;
import shunt.ErrnoException;
import shunt.FileType;
import shunt.Handle;

/** A file of any type. A regular file is its own handle, closed as often as it was opened. */
final class Inode implements Handle {
  /** Roughly the heap that a file and its name take, here and in the mount. */
  static final int COST = 1024;

  private static final int SET_GID = 02000;
  private static final int DIRECTORY_SIZE = 4096;

  private static Instant latest = Instant.EPOCH;

  final FileType type;

  /** A directory's entries; changed only under the file system's lock. */
  final Map<String, Inode> children;

  /** A symbolic link's target. */
  final String target;

  private final long id;
  private final long device;
  private final Budget budget;
  private final Content content;
  private Map<String, byte[]> xattrs = Map.of();
  private int permissions;
  private int uid;
  private int gid;
  private int links;
  private int opens;
  private long size;
  private Instant accessed;
  private Instant modified;
  private Instant changed;

  /** When the last write was, if that is later than the times above: a write makes no Instant. */
  private long writtenAtMillis;

  Inode(long id, Attributes initial, String target, Content content, Budget budget) {
    this.id = id;
    this.target = target;
    this.content = content;
    this.budget = budget;
    type = initial.type();
    device = initial.device();
    permissions = initial.permissions();
    uid = initial.uid();
    gid = initial.gid();
    size = isDirectory() ? DIRECTORY_SIZE : initial.size();
    links = isDirectory() ? 2 : 1;
    children = isDirectory() ? new ConcurrentHashMap<>() : Map.of();
    accessed = modified = changed = now();
  }

  /** Writes can afford only milliseconds, and a finer clock elsewhere would let times go back. */
  private static Instant now() {
    return at(System.currentTimeMillis());
  }

  /** Files of one millisecond share an object. */
  private static Instant at(long millis) {
    Instant time = latest;
    if (time.toEpochMilli() != millis) {
      time = Instant.ofEpochMilli(millis);
      latest = time;
    }
    return time;
  }

  boolean isDirectory() {
    return type == FileType.DIRECTORY;
  }

  synchronized Attributes stat() {
    settleTimes();
    return new Attributes(
        type,
        permissions,
        size,
        uid,
        gid,
        links,
        content.allocated(),
        device,
        accessed,
        modified,
        changed,
        id);
  }

  /** In a set-group-id directory, new files take its group, and new directories the bit too. */
  synchronized Attributes bequeath(Attributes child) {
    if ((permissions & SET_GID) == 0) {
      return child;
    }
    int bit = child.type() == FileType.DIRECTORY ? SET_GID : 0;
    return child.withOwner(child.uid(), gid).withPermissions(child.permissions() | bit);
  }

  /** Records that a directory's entries have changed, and by how many subdirectories. */
  synchronized void entriesChanged(int subdirectories) {
    links += subdirectories;
    modified = changed = now();
  }

  /** Records that the file has gained or lost names, or been renamed. */
  synchronized void namesChanged(int difference) {
    links = isDirectory() && difference < 0 ? 0 : links + difference;
    statusChanged();
    freeIfUnused();
  }

  synchronized Inode open() {
    opens++;
    return this;
  }

  @Override
  public synchronized void close() {
    opens--;
    freeIfUnused();
  }

  private void freeIfUnused() {
    if (links == 0 && opens == 0) {
      content.clear(0, Long.MAX_VALUE);
      xattrs.forEach((name, value) -> budget.giveBack(cost(name, value)));
      xattrs = Map.of();
    }
  }

  @Override
  public synchronized void read(Buffer into, long offset) {
    if (offset < size) {
      content.read(into, offset, (int) Math.min(into.remaining(), size - offset));
    }
  }

  @Override
  public synchronized void write(Buffer data, long offset) throws ErrnoException {
    int offered = data.remaining();
    checkSize(offset + offered);
    content.write(data, offset);
    size = Math.max(size, offset + offered - data.remaining());
    writtenAtMillis = System.currentTimeMillis();
  }

  @Override
  public synchronized void truncate(long newSize) throws ErrnoException {
    checkSize(newSize);
    if (newSize <= size) {
      content.clear(newSize, Long.MAX_VALUE);
    }
    size = newSize;
    writtenAtMillis = System.currentTimeMillis();
  }

  @Override
  public synchronized void allocate(long offset, long length, boolean keepSize)
      throws ErrnoException {
    checkSize(offset + length);
    content.reserve(offset, offset + length);
    size = keepSize ? size : Math.max(size, offset + length);
    writtenAtMillis = System.currentTimeMillis();
  }

  @Override
  public synchronized void punchHole(long offset, long length) {
    content.clear(Math.min(offset, Pages.LARGEST_FILE), offset + length);
    writtenAtMillis = System.currentTimeMillis();
  }

  private static void checkSize(long size) throws ErrnoException {
    if (size > Pages.LARGEST_FILE) {
      throw Errno.EFBIG.exception();
    }
  }

  @Override
  public Optional<Attributes> attributes() {
    return Optional.of(stat());
  }

  @Override
  public synchronized void setPermissions(int permissions) {
    this.permissions = permissions;
    statusChanged();
  }

  @Override
  public synchronized void setOwner(int uid, int gid) {
    this.uid = uid == -1 ? this.uid : uid;
    this.gid = gid == -1 ? this.gid : gid;
    statusChanged();
  }

  @Override
  public synchronized void setTimes(Optional<Instant> accessed, Optional<Instant> modified) {
    statusChanged();
    this.accessed = accessed.orElse(this.accessed);
    this.modified = modified.orElse(this.modified);
  }

  synchronized byte[] getXattr(String name) throws ErrnoException {
    byte[] value = xattrs.get(name);
    if (value == null) {
      throw Errno.ENODATA.exception();
    }
    return value.clone();
  }

  synchronized List<String> listXattrs() {
    return List.copyOf(xattrs.keySet());
  }

  synchronized void setXattr(String name, byte[] value) throws ErrnoException {
    budget.take(cost(name, value) - cost(name, xattrs.get(name)));
    if (xattrs.isEmpty()) {
      xattrs = new LinkedHashMap<>();
    }
    xattrs.put(name, value.clone());
    statusChanged();
  }

  synchronized void removeXattr(String name) throws ErrnoException {
    budget.giveBack(cost(name, getXattr(name)));
    xattrs.remove(name);
    statusChanged();
  }

  private static long cost(String name, byte[] value) {
    int entry = 128;
    return value == null ? 0L : (long) entry + name.length() + value.length;
  }

  private void statusChanged() {
    settleTimes();
    changed = now();
  }

  private void settleTimes() {
    if (writtenAtMillis != 0) {
      modified = changed = at(writtenAtMillis);
      writtenAtMillis = 0;
    }
  }
}
