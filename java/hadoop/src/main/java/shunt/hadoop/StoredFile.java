package shunt.hadoop;

import java.io.IOException;
import java.lang.System.Logger.Level;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import org.apache.hadoop.fs.Path;
import shunt.Attributes;
import shunt.Buffer;
import shunt.Errno;
import shunt.Names;
import shunt.OpenFlags;
import shunt.hadoop.Catalog.Known;
import shunt.hadoop.StoreErrors.Action;

/**
 * What all opens of one file share: the version that they read, and the draft that they write.
 *
 * <p>It follows a file that grows behind the mount, but never one that replaces it, so no reader
 * gets parts of both. The draft is committed at a descriptor's close: the release of the last
 * handle comes only after {@code close} has returned.
 */
final class StoredFile {
  private enum State {
    NAMED,
    /** Through the mount. It lives on locally, as far as it has been downloaded. */
    DELETED,
    /** Its name means another file now, or none. */
    DETACHED
  }

  /** Up to this size, a file that is deleted while open is downloaded first. */
  private static final long KEPT_WHEN_DELETED = 64 << 20;

  /** A program that has only just opened a file may finish reading it, although it is replaced. */
  private static final long GRACE = TimeUnit.SECONDS.toNanos(1);

  /** The kernel asks for attributes before a cached read, so reads need not each ask again. */
  private static final long BETWEEN_CHECKS = TimeUnit.MILLISECONDS.toNanos(100);

  private static final int READ_ATTEMPTS = 4;

  private final Backend backend;

  /** Reads share it. Volatile fields are changed under it, and may be read without. */
  private final ReentrantReadWriteLock lock = new ReentrantReadWriteLock();

  private final Writers writers = new Writers();
  private final Pace pace = new Pace();
  private volatile Path path;
  private volatile State state = State.NAMED;

  /** Null until the store has been asked, or has the file. */
  private volatile Version version;

  /** The draft's attributes while the store lacks some of it; otherwise null. */
  private volatile Attributes unstored;

  private volatile long checkedAt = System.nanoTime();
  private volatile long openedAt;
  private volatile long changedAt;
  private Reader reader;
  private Draft draft;
  private int writingHandles;

  /** The handles that rely on the bytes that are there, which is all but those that only append. */
  private final AtomicInteger dependents = new AtomicInteger();

  /** Whether the latest writer has created the file with {@code O_TRUNC}. */
  private boolean overwrites;

  /** Set when accepted bytes were lost. Every later call reports it. */
  private IOException failure;

  /** Guarded by the table of open files. */
  int opens;

  /** Its key in that table. */
  volatile String name;

  StoredFile(Backend backend, String name, Path path) {
    this.backend = backend;
    this.name = name;
    this.path = path;
  }

  boolean isDetached() {
    return state == State.DETACHED;
  }

  boolean isInStore() {
    return version != null;
  }

  /** Whether it is being written, or has been stored or found in the store since then. */
  boolean hasExistedSince(long nanoTime) {
    return state == State.NAMED
        && (unstored != null || (version != null && changedAt - nanoTime > 0));
  }

  Version version() {
    return version;
  }

  Attributes unstored() {
    return unstored;
  }

  Attributes attributes() throws IOException {
    if (isDetached()) {
      confirm(backend.catalog().lifetime());
    }
    Attributes own = unstored;
    Attributes attributes = own != null ? own : version.attributes;
    return state == State.DELETED ? attributes.withLinks(0, 0) : attributes;
  }

  /** Takes in an answer about the file's name. False if this file knows better. */
  boolean observe(Known known) throws IOException {
    Version seen = known.version();
    Version mine = version;
    if (unstored != null) {
      return false;
    }
    if (seen != null
        && mine != null
        && seen.isSameAs(mine)
        && (known.isListedOnly() || seen.isDescribedAs(mine))) {
      checkedAt = known.askedAt();
      return true;
    }
    lock.writeLock().lock();
    try {
      if (unstored != null || (version != null && known.askedAt() - changedAt < 0)) {
        return false;
      }
      if (state != State.NAMED) {
        return true;
      }
      if (seen != null && !seen.isDirectory() && (version == null || canFollow(seen))) {
        closeDraft();
        adopt(seen, known.askedAt());
      } else if (version != null) {
        state = State.DETACHED;
      }
      return true;
    } finally {
      lock.writeLock().unlock();
    }
  }

  /** Some stores cannot tell another's append from a replacement, and appenders need not know. */
  private boolean canFollow(Version seen) {
    return seen.continues(version)
        || (dependents.get() == 0 && Store.isKnownByTime(seen) && seen.size() > version.size());
  }

  void addDependents(int count) {
    dependents.addAndGet(count);
  }

  private void adopt(Version next, long trueAt) throws IOException {
    Reader old = reader;
    version = next;
    reader = backend.reader(next);
    changedAt = checkedAt = trueAt;
    if (old != null) {
      old.close();
    }
  }

  /** Makes sure that the store had this file no longer ago than {@code nanos}. */
  private void confirm(long nanos) throws IOException {
    if (unstored != null || System.nanoTime() - checkedAt < nanos) {
      return;
    }
    if (state == State.NAMED) {
      observe(backend.catalog().get(path));
    }
    long now = System.nanoTime();
    if (isDetached() && now - openedAt > GRACE) {
      if (!backend.store().survives(version)) {
        throw StoreErrors.changed(path);
      }
      checkedAt = now;
    }
  }

  void opened(boolean writes) throws IOException {
    openedAt = System.nanoTime();
    if (writes) {
      exclusively(
          () -> {
            writingHandles++;
            writers.callerOpens();
            overwrites = false;
            if (draft != null && !draft.isPending()) {
              draft.stopOverwriting();
            }
          });
    }
  }

  void create(int permissions, OpenFlags flags) throws IOException {
    Store store = backend.store();
    exclusively(
        () -> {
          if (version != null || draft != null) {
            throw Errno.EEXIST.exception();
          }
          overwrites = flags.truncates();
          if (flags.exclusive() || !store.defersCreation()) {
            stored(store.create(path, permissions));
          } else if (!flags.truncates() && store.find(path) != null) {
            backend.catalog().changed(path, null);
            throw Errno.EEXIST.exception();
          } else {
            draft = Draft.ofNewFile(store, backend.stage(), path, permissions, flags.truncates());
            edited();
          }
        });
  }

  /** Unless {@code alone}, other clients may be appending too. */
  void read(Buffer into, long offset, boolean alone) throws IOException {
    long end = offset + into.remaining();
    long lifetime = backend.catalog().lifetime();
    Version before = version;
    confirm(
        before != null && offset < before.size() ? Math.max(lifetime, BETWEEN_CHECKS) : lifetime);
    for (int attempt = 1; ; attempt++) {
      before = version;
      try {
        long from = end - into.remaining();
        if (!readIfSettled(into, from, alone)) {
          pace.beforeRead(from, end, () -> mayMove(end));
          exclusively(
              () -> {
                if (needsCommit(end, alone)) {
                  long start = System.nanoTime();
                  settle();
                  pace.committedForCaller(start);
                }
                readFrom(into, from);
              });
        }
        return;
      } catch (IOException e) {
        if (!StoreErrors.isStale(e) || state != State.NAMED || attempt == READ_ATTEMPTS) {
          throw e;
        }
        // Where the store cannot append, a longer copy takes the file's place.
        observe(backend.catalog().fetch(path));
        if (before == null || version.isSameAs(before)) {
          throw e;
        }
      }
    }
  }

  /** Holds a follower back, if its next read would have the file stored again too soon. */
  void paceCaller() {
    pace.beforeAttributes(() -> mayMove(Long.MAX_VALUE));
  }

  private boolean mayMove(long end) {
    lock.readLock().lock();
    try {
      return state == State.NAMED && draft != null && draft.mayMove(end);
    } finally {
      lock.readLock().unlock();
    }
  }

  /** The caller holds the lock. */
  private boolean needsCommit(long end, boolean alone) {
    return state == State.NAMED
        && draft != null
        && (draft.hasDropped() || (!alone && draft.mayMove(end)));
  }

  /** False if the draft must be committed first. */
  private boolean readIfSettled(Buffer into, long offset, boolean alone) throws IOException {
    lock.readLock().lock();
    try {
      if (needsCommit(offset + into.remaining(), alone)) {
        return false;
      }
      readFrom(into, offset);
      return true;
    } finally {
      lock.readLock().unlock();
    }
  }

  /** The caller holds the lock. */
  private void readFrom(Buffer into, long offset) throws IOException {
    checkIntact();
    long end = offset + into.remaining();
    long local = draft == null ? Long.MAX_VALUE : draft.localFrom();
    if (offset < local) {
      if (draft != null && draft.hasDropped()) {
        throw Errno.ESTALE.exception(path + " has been deleted");
      }
      reader.read(into, offset, local);
    }
    if (draft != null && into.remaining() > 0) {
      draft.read(into, end - into.remaining());
    }
  }

  /** A negative offset appends. */
  void write(Buffer data, long offset) throws IOException {
    exclusively(
        () -> {
          try {
            if (offset < 0) {
              pace.appending(draft().size());
            }
            draft().write(data, offset);
          } finally {
            edited();
          }
          if (state == State.NAMED) {
            storing(draft::sendAhead);
          }
        });
  }

  void truncate(long size) throws IOException {
    exclusively(
        () -> {
          try {
            draft().truncate(size);
          } finally {
            edited();
          }
        });
  }

  /** Truncates, if the caller has just opened the file and so is going to close it. */
  boolean truncateForOpener(long size) throws IOException {
    lock.writeLock().lock();
    try {
      boolean isOpener = writingHandles > 0 && writers.callerHasOpened();
      if (isOpener) {
        truncate(size);
      }
      return isOpener;
    } finally {
      lock.writeLock().unlock();
    }
  }

  private Draft draft() throws IOException {
    checkIntact();
    if (isDetached()) {
      throw StoreErrors.changed(path);
    }
    if (draft == null) {
      draft = Draft.over(backend.store(), backend.stage(), version, overwrites);
    }
    return draft;
  }

  private void edited() {
    if (draft != null && draft.isPending()) {
      writers.addCaller();
      unstored = draft.attributes();
    } else if (draft != null) {
      unstored = null;
    }
  }

  /** At the close of a descriptor. */
  void flush() throws IOException {
    exclusively(
        () -> {
          checkIntact();
          writers.callerCloses();
          if (unstored != null && !writers.willCloseLater()) {
            commit(false);
          }
        });
  }

  void sync() throws IOException {
    exclusively(
        () -> {
          checkIntact();
          commit(true);
        });
  }

  private void commit(boolean sync) throws IOException {
    if (state == State.NAMED && draft != null && draft.isPending()) {
      storing(() -> stored(draft.commit(sync)));
      if (draft.isPending()) {
        unstored = draft.attributes();
      } else {
        unstored = null;
        writers.clear();
      }
    }
  }

  private void stored(Version made) throws IOException {
    if (unstored != null && unstored.size() != made.size()) {
      backend.catalog().storedWithMore(path, made);
    } else {
      backend.catalog().entryChanged(path, made);
    }
    adopt(made, System.nanoTime());
  }

  private void storing(Action step) throws IOException {
    try {
      step.run();
    } catch (IOException | RuntimeException e) {
      failure = StoreErrors.translate(e);
      StoreErrors.LOG.log(Level.ERROR, Names.printable("writing " + path + " failed: " + e));
      state = State.DETACHED;
      closeDraft();
      backend.catalog().changed(path, null);
      throw failure;
    }
  }

  private void checkIntact() throws IOException {
    if (failure != null) {
      throw failure;
    }
  }

  /** Stores what is pending. The caller holds the lock. */
  void settle() throws IOException {
    commit(false);
  }

  /** The caller holds the lock. */
  void movedTo(Path newPath) {
    path = newPath;
  }

  /** Takes the outcome of a rename or a change of attributes. The caller holds the lock. */
  void became(Version next) throws IOException {
    if (next == null || (version != null && !next.continues(version))) {
      state = version == null ? state : State.DETACHED;
      return;
    }
    if (draft != null && next.hasBytesOf(version)) {
      draft.rebase(next);
    } else {
      closeDraft();
    }
    adopt(next, System.nanoTime());
  }

  /** Takes the same bytes with a time that the mount has set. The caller holds the lock. */
  void retimed(Version next) throws IOException {
    if (draft != null) {
      draft.rebase(next);
    }
    adopt(next, System.nanoTime());
  }

  /** Runs what deletes or replaces the file, which its handles then outlive. */
  void outlive(Action removal) throws IOException {
    exclusively(
        () -> {
          try {
            if ((draft != null || version != null)
                && !draft().hasDropped()
                && draft.localFrom() <= KEPT_WHEN_DELETED) {
              draft.download();
            }
          } catch (IOException e) {
            StoreErrors.LOG.log(Level.DEBUG, "its readers will get an error", e);
          }
          removal.run();
          state = State.DELETED;
          if (draft != null) {
            draft.abortUpload();
          }
        });
  }

  /** What a mapping has left is stored when the last writer has gone. */
  void writerClosed() throws IOException {
    exclusively(
        () -> {
          if (--writingHandles == 0 && state == State.NAMED) {
            commit(false);
            closeDraft();
          }
        });
  }

  void close() throws IOException {
    exclusively(
        () -> {
          try (Reader last = reader) {
            closeDraft();
          }
        });
  }

  private void closeDraft() throws IOException {
    try (Draft closing = draft) {
      draft = null;
    }
  }

  private void exclusively(Action action) throws IOException {
    exclusively(List.of(this), action);
  }

  /** Runs an action with the files' readers and writers held off. */
  static void exclusively(List<StoredFile> files, Action action) throws IOException {
    files.forEach(file -> file.lock.writeLock().lock());
    try {
      StoreErrors.perform(action);
    } finally {
      files.forEach(file -> file.lock.writeLock().unlock());
    }
  }
}
