package shunt;

import static java.util.Objects.requireNonNull;

import java.io.IOException;
import java.util.Optional;
import shunt.Handle.Caching;
import shunt.MountOptions.Cache;
import shunt.Nodes.Link;

/** The operations on open files. Reads and writes allocate nothing. */
final class FileCalls {
  private static final int KEEP_SIZE = 0x01;
  private static final int PUNCH_HOLE = 0x02;
  private static final int ZERO_RANGE = 0x10;

  /** One of the kernel's handles, with the name by which it was opened, for the log. */
  private record Opened(OpenFile file, String path) {}

  private final PathFileSystem fileSystem;
  private final Nodes nodes;
  private final AttributeCalls attributes;
  private final ReplacedFiles replaced;
  private final Admission admission;
  private final Cache cache;
  private final Slots<Opened> opened = new Slots<>();

  FileCalls(
      PathFileSystem fileSystem,
      Nodes nodes,
      AttributeCalls attributes,
      ReplacedFiles replaced,
      Admission admission,
      Cache cache) {
    this.fileSystem = fileSystem;
    this.nodes = nodes;
    this.attributes = attributes;
    this.replaced = replaced;
    this.admission = admission;
    this.cache = cache;
  }

  void create(Call call) throws IOException {
    boolean lastAttempt = admission.takeReturn(call.pid());
    Link directory = nodes.pin(call.getLong());
    try {
      String name = call.getName();
      int permissions = call.getInt();
      OpenFlags flags = new OpenFlags(call.getInt());
      String path = call.about(directory.resolve(name));
      Handle handle =
          requireNonNull(createOrRetry(path, permissions, flags), "create() returned null");
      Attributes made;
      try {
        Optional<Attributes> known = handle.attributes();
        made = known.isPresent() ? known.get() : AttributeCalls.fetch(fileSystem, call, path);
      } catch (IOException | RuntimeException e) {
        try (handle) {
          throw e;
        }
      }
      Node node = nodes.enterNew(directory, name, made);
      call.reply().put(node, made);
      reply(call, OpenFile.register(node, handle, flags));
    } catch (IOException e) {
      throw noted(call, lastAttempt, e);
    } finally {
      directory.node.touch();
      nodes.unpin(directory);
    }
  }

  private Handle createOrRetry(String path, int permissions, OpenFlags flags) throws IOException {
    try {
      return fileSystem.create(path, permissions, flags);
    } catch (IOException e) {
      // The file has appeared behind the mount. On ESTALE the kernel looks again, checks the
      // caller's permission, and opens it.
      throw Failures.is(e, Errno.EEXIST) && !flags.exclusive() ? Errno.ESTALE.exception() : e;
    }
  }

  void open(Call call) throws IOException {
    boolean lastAttempt = admission.takeReturn(call.pid());
    Node node = nodes.get(call.getLong());
    OpenFlags flags = new OpenFlags(call.getInt());
    Link link = nodes.pinIfNamed(node);
    try {
      OpenFile file;
      if (link != null) {
        call.subject = link.path();
        Handle handle = requireNonNull(openOrRetry(call.subject, flags), "open() returned null");
        file = admission.admit(node, handle, flags, lastAttempt);
      } else {
        // A deleted file can be opened again through /proc/self/fd.
        file =
            node.borrow(
                had -> (had.reads() || !flags.reads()) && (had.writes() || !flags.writes()));
      }
      if (file == null) {
        replaced.openCameTooLate();
        throw Errno.ESTALE.exception();
      }
      reply(call.reply(), file);
    } catch (IOException e) {
      throw noted(call, lastAttempt, e);
    } finally {
      nodes.unpin(link);
    }
  }

  private IOException noted(Call call, boolean lastAttempt, IOException failure) {
    if (!lastAttempt && Failures.is(failure, Errno.ESTALE)) {
      admission.expectReturn(call.pid());
    }
    return failure;
  }

  private Handle openOrRetry(String path, OpenFlags flags) throws IOException {
    try {
      return fileSystem.open(path, flags);
    } catch (IOException e) {
      // The file has gone behind the mount. On ESTALE the kernel looks again, and may create it.
      throw Failures.is(e, Errno.ENOENT) && isMissing(path) ? Errno.ESTALE.exception() : e;
    }
  }

  private boolean isMissing(String path) {
    try {
      fileSystem.attributes(path);
      return false;
    } catch (IOException e) {
      return Failures.is(e, Errno.ENOENT);
    }
  }

  private void reply(Call call, OpenFile file) throws IOException {
    Caching caching;
    boolean keepsCache;
    boolean needsFlush;
    try {
      caching = requireNonNull(file.handle.caching(), "caching() returned null");
      keepsCache = caching == Caching.KEEP || (caching == Caching.DEFAULT && keepsCache(file));
      needsFlush = file.handle.needsFlush();
    } catch (RuntimeException e) {
      try (file) {
        throw e;
      }
    }
    call.put(opened.add(new Opened(file, call.subject)));
    call.put(caching == Caching.DIRECT || (caching == Caching.DEFAULT && sharesEnd(file)));
    call.put(keepsCache);
    call.put(needsFlush);
  }

  /**
   * Whether an append may land after another's. The page cache would show it where the kernel has
   * expected it, and cut it in two at a page's end. A descriptor that also reads keeps the cache,
   * without which Linux before 6.6 cannot map it.
   */
  private boolean sharesEnd(OpenFile file) {
    return cache != Cache.EXCLUSIVE
        && file.flags.appends()
        && !file.flags.reads()
        && Overrides.APPEND.get(file.handle.getClass());
  }

  private boolean keepsCache(OpenFile file) {
    if (cache != Cache.AUTO) {
      return cache == Cache.EXCLUSIVE;
    }
    return file.node.revalidateCache(file.handle.openedAttributes().orElse(file.node.last()));
  }

  void read(Call call) throws IOException {
    OpenFile file = get(call);
    long offset = call.getLong();
    Buffer into = call.lendBuffer(false);
    int count;
    try {
      file.handle.read(into, offset);
    } finally {
      count = into.revoke();
    }
    call.reply().put(count);
  }

  void write(Call call) throws IOException {
    OpenFile file = get(call);
    long offset = call.getLong();
    boolean append = call.getBoolean();
    if (call.getBoolean()) {
      attributes.clearSetId(call, file);
    }
    Buffer data = call.lendBuffer(true);
    int count;
    try {
      if (append) {
        file.handle.append(data, offset);
      } else {
        file.handle.write(data, offset);
      }
    } finally {
      count = data.revoke();
    }
    if (count == 0) {
      // Programs would try again for ever.
      throw new IllegalStateException("write() took no bytes from its buffer");
    }
    file.node.wroteUpTo(offset + count);
    call.reply().put(count);
  }

  /** A file system may store writes only now, so that a listing under way has the old size. */
  void flush(Call call) throws IOException {
    OpenFile file = get(call);
    try {
      file.handle.flush();
    } finally {
      touchIfWritable(file);
    }
  }

  void sync(Call call) throws IOException {
    OpenFile file = get(call);
    try {
      file.handle.sync(call.getBoolean());
    } finally {
      file.node.touch();
    }
  }

  void allocate(Call call) throws IOException {
    OpenFile file = get(call);
    long offset = call.getLong();
    long length = call.getLong();
    int mode = call.getInt();
    boolean keepSize = (mode & KEEP_SIZE) != 0;
    switch (mode & ~KEEP_SIZE) {
      case 0 -> file.handle.allocate(offset, length, keepSize);
      case PUNCH_HOLE -> file.handle.punchHole(offset, length);
      case ZERO_RANGE -> {
        file.handle.punchHole(offset, length);
        file.handle.allocate(offset, length, keepSize);
      }
      default -> throw Errno.EOPNOTSUPP.exception();
    }
    file.node.wroteUpTo(keepSize ? 0 : offset + length);
  }

  void release(Call call) throws IOException {
    OpenFile file = require(call, opened.remove(call.getLong()));
    try {
      file.close();
    } finally {
      touchIfWritable(file);
    }
  }

  private static void touchIfWritable(OpenFile file) {
    if (file.flags.writes()) {
      file.node.touch();
    }
  }

  /** Null for the number 0. */
  OpenFile getIfAny(Call call) throws ErrnoException {
    long number = call.getLong();
    return number == 0 ? null : require(call, opened.get(number));
  }

  private OpenFile get(Call call) throws ErrnoException {
    return require(call, opened.get(call.getLong()));
  }

  private static OpenFile require(Call call, Opened found) throws ErrnoException {
    if (found == null) {
      throw Errno.EBADF.exception();
    }
    call.subject = found.path;
    return found.file;
  }
}
