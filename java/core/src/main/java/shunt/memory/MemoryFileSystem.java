package shunt.memory;

import java.io.IOException;
import java.time.Instant;
import java.util.List;
import java.util.Optional;
import shunt.Attributes;
import shunt.Caller;
import shunt.Errno;
import shunt.ErrnoException;
import shunt.FileType;
import shunt.Handle;
import shunt.Listing;
import shunt.OpenFlags;
import shunt.PathFileSystem;
import shunt.Space;

/**
 * A POSIX file system on the Java heap, with hard and symbolic links, special files, owners, sparse
 * files and extended attributes. It changes only through its mount, so mount it with {@code
 * cache=exclusive}.
 */
public final class MemoryFileSystem implements PathFileSystem {
  /** A name in a directory, which need not exist. */
  private record Place(Inode directory, String name) {
    Inode file() {
      return directory.children.get(name);
    }

    Inode existing() throws ErrnoException {
      Inode file = file();
      if (file == null) {
        throw Errno.ENOENT.exception();
      }
      return file;
    }

    /** Null empties the place. */
    void set(Inode file) {
      Inode old =
          file == null ? directory.children.remove(name) : directory.children.put(name, file);
      directory.entriesChanged(subdirectories(file) - subdirectories(old));
    }

    private static int subdirectories(Inode file) {
      return file != null && file.isDirectory() ? 1 : 0;
    }
  }

  private final Budget budget;
  private final boolean keepsBytes;
  private final Inode root;
  private long lastId = 1;

  private MemoryFileSystem(long capacity, boolean keepsBytes) {
    if (capacity <= 0) {
      throw new IllegalArgumentException("the capacity must be positive, not " + capacity);
    }
    this.budget = new Budget(capacity);
    this.keepsBytes = keepsBytes;
    this.root = new Inode(lastId, Attributes.directory(), null, Content.NONE, budget);
  }

  /** An empty file system that may fill half of the heap. */
  public static MemoryFileSystem create() {
    return create(Runtime.getRuntime().maxMemory() / 2);
  }

  /** An empty file system that may take {@code capacity} bytes. */
  public static MemoryFileSystem create(long capacity) {
    return new MemoryFileSystem(capacity, true);
  }

  /**
   * One that keeps the lengths of files but not their bytes, which read as zeros. For measuring.
   */
  public static MemoryFileSystem lengthsOnly() {
    return new MemoryFileSystem(Runtime.getRuntime().maxMemory() / 2, false);
  }

  @Override
  public Attributes attributes(String path) throws IOException {
    return find(path).stat();
  }

  @Override
  public void list(String path, Listing listing) throws IOException {
    find(path).children.forEach((name, child) -> listing.add(name, child.stat()));
  }

  @Override
  public Handle open(String path, OpenFlags flags) throws IOException {
    return find(path).open();
  }

  @Override
  public Handle create(String path, int permissions, OpenFlags flags) throws IOException {
    return add(path, FileType.FILE, permissions, 0, null).open();
  }

  @Override
  public void createDirectory(String path, int permissions) throws IOException {
    add(path, FileType.DIRECTORY, permissions, 0, null);
  }

  @Override
  public void createSpecial(String path, FileType type, int permissions, long device)
      throws IOException {
    add(path, type, permissions, device, null);
  }

  @Override
  public void createSymlink(String path, String target) throws IOException {
    add(path, FileType.SYMLINK, 0777, 0, target);
  }

  private synchronized Inode add(
      String path, FileType type, int permissions, long device, String target)
      throws ErrnoException {
    Place place = vacancy(path);
    Caller caller = Caller.current();
    long size = target == null ? 0 : Attributes.symlink(target).size();
    Instant unset = Instant.EPOCH;
    Attributes initial =
        new Attributes(
            type,
            permissions,
            size,
            caller.uid(),
            caller.gid(),
            1,
            0,
            device,
            unset,
            unset,
            unset,
            0);
    Content content = keepsBytes && type == FileType.FILE ? new Pages(budget) : Content.NONE;
    Inode file = new Inode(++lastId, place.directory.bequeath(initial), target, content, budget);
    budget.take(costOfName(file));
    place.set(file);
    return file;
  }

  @Override
  public synchronized void createLink(String path, String existing) throws IOException {
    Inode file = find(existing);
    if (file.isDirectory()) {
      throw Errno.EPERM.exception();
    }
    Place place = vacancy(path);
    budget.take(costOfName(file));
    file.namesChanged(1);
    place.set(file);
  }

  @Override
  public String readSymlink(String path) throws IOException {
    String target = find(path).target;
    if (target == null) {
      throw Errno.EINVAL.exception();
    }
    return target;
  }

  @Override
  public void delete(String path) throws IOException {
    remove(path, false);
  }

  @Override
  public void deleteDirectory(String path) throws IOException {
    remove(path, true);
  }

  private synchronized void remove(String path, boolean asDirectory) throws ErrnoException {
    Place place = place(path);
    Inode file = place.existing();
    checkRemovable(file, asDirectory);
    place.set(null);
    dropName(file);
  }

  @Override
  public synchronized void rename(String from, String to, boolean replace) throws IOException {
    Place source = place(from);
    Place target = place(to);
    Inode file = source.existing();
    Inode replaced = target.file();
    if (replaced != null && !replace) {
      throw Errno.EEXIST.exception();
    }
    if (replaced == file) {
      return;
    }
    checkNotInside(to, from);
    if (replaced != null) {
      checkRemovable(replaced, file.isDirectory());
    }
    target.set(file);
    source.set(null);
    file.namesChanged(0);
    if (replaced != null) {
      dropName(replaced);
    }
  }

  @Override
  public synchronized void exchange(String first, String second) throws IOException {
    checkNotInside(first, second);
    checkNotInside(second, first);
    Place one = place(first);
    Place other = place(second);
    Inode oneFile = one.existing();
    Inode otherFile = other.existing();
    one.set(otherFile);
    other.set(oneFile);
    oneFile.namesChanged(0);
    otherFile.namesChanged(0);
  }

  @Override
  public void setPermissions(String path, int permissions) throws IOException {
    find(path).setPermissions(permissions);
  }

  @Override
  public void setOwner(String path, int uid, int gid) throws IOException {
    find(path).setOwner(uid, gid);
  }

  @Override
  public void setTimes(String path, Optional<Instant> accessed, Optional<Instant> modified)
      throws IOException {
    find(path).setTimes(accessed, modified);
  }

  @Override
  public byte[] getXattr(String path, String name) throws IOException {
    return find(path).getXattr(name);
  }

  @Override
  public List<String> listXattrs(String path) throws IOException {
    return find(path).listXattrs();
  }

  @Override
  public void setXattr(String path, String name, byte[] value) throws IOException {
    // An access control list would be stored but not enforced. Programs fall back on chmod.
    if (name.startsWith("system.")) {
      throw Errno.EOPNOTSUPP.exception();
    }
    find(path).setXattr(name, value);
  }

  @Override
  public void removeXattr(String path, String name) throws IOException {
    find(path).removeXattr(name);
  }

  @Override
  public boolean onlyComputes() {
    return true;
  }

  /** Like the MemFS that it stands for, the one without bytes lets everybody do everything. */
  @Override
  public boolean checksPermissions() {
    return !keepsBytes;
  }

  @Override
  public Space space() {
    long free = budget.free();
    return new Space(budget.capacity, free, free, budget.capacity / Inode.COST, free / Inode.COST);
  }

  private void dropName(Inode file) {
    file.namesChanged(-1);
    budget.giveBack(costOfName(file));
  }

  private static long costOfName(Inode file) {
    return Inode.COST + (file.target == null ? 0L : file.target.length());
  }

  private static void checkRemovable(Inode file, boolean asDirectory) throws ErrnoException {
    if (file.isDirectory() != asDirectory) {
      throw (asDirectory ? Errno.ENOTDIR : Errno.EISDIR).exception();
    }
    if (!file.children.isEmpty()) {
      throw Errno.ENOTEMPTY.exception();
    }
  }

  private static void checkNotInside(String path, String directory) throws ErrnoException {
    if (path.startsWith(directory + "/")) {
      throw Errno.EINVAL.exception();
    }
  }

  private Place vacancy(String path) throws ErrnoException {
    Place place = place(path);
    if (place.file() != null) {
      throw Errno.EEXIST.exception();
    }
    return place;
  }

  private Inode find(String path) throws ErrnoException {
    return path.equals("/") ? root : place(path).existing();
  }

  private Place place(String path) throws ErrnoException {
    Inode directory = root;
    int start = 1;
    for (int slash; (slash = path.indexOf('/', start)) >= 0; start = slash + 1) {
      directory = new Place(directory, path.substring(start, slash)).existing();
      if (!directory.isDirectory()) {
        throw Errno.ENOTDIR.exception();
      }
    }
    return new Place(directory, path.substring(start));
  }
}
