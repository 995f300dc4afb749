package shunt.hadoop;

import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.time.Instant;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.fs.Path;
import shunt.Attributes;
import shunt.Buffer;
import shunt.Errno;

/**
 * The next version of a file, on local disk.
 *
 * <p>The spool has the bytes from {@code localFrom} on, at their own offsets. Those before are
 * still the base's, and are downloaded only when one of them is overwritten. A commit appends if
 * that is all it takes and the store can; otherwise it replaces the file.
 *
 * <p>A large file that is written in order is sent meanwhile, unseen by others. If the program then
 * seeks back, that upload is given up. If the disk runs short first, the spool gives up what has
 * been sent instead, so a file written in order can have any size.
 */
final class Draft implements Closeable {
  /** How much gathers before it is sent, or before the disk's room is looked at. */
  private static final int STEP = 8 << 20;

  /** For how long an append is tried again while other clients get in its way. */
  private static final long PATIENCE = TimeUnit.SECONDS.toNanos(30);

  private static final int LONGEST_PAUSE_MILLIS = 200;

  private interface Sink {
    void accept(byte[] bytes, long offset) throws IOException;
  }

  private final Store store;
  private final Stage stage;
  private final FileChannel spool;
  private Path path;

  /** Null if the store has nothing yet. */
  private Version base;

  private int permissions;
  private Instant modified = Instant.now();
  private long size;
  private long localFrom;

  /** The bytes before this are as in the base. */
  private long unchanged;

  /** The bytes before this have no gap. */
  private long inOrder;

  private boolean dirty;
  private boolean hasSeekedBack;

  /** Whether all writes were with {@code O_APPEND}, so that they fit after anyone else's. */
  private boolean onlyAppends = true;

  /** Whether storing this over someone else's change would lose that change unasked. */
  private boolean exact;

  private Upload upload;

  /** What the store had when the upload began. */
  private Version replaced;

  /** Whether that was more than the base, so that the appended bytes go after another's. */
  private boolean overtaken;

  private boolean appending;
  private long sent;

  /** Whether some bytes are only in the upload. */
  private boolean dropped;

  private Draft(Store store, Stage stage, Path path) throws IOException {
    this.store = store;
    this.stage = stage;
    this.path = path;
    spool = stage.newFile();
  }

  static Draft over(Store store, Stage stage, Version base, boolean overwrites) throws IOException {
    Draft draft = new Draft(store, stage, base.path);
    draft.exact = !overwrites;
    draft.restart(base);
    return draft;
  }

  static Draft ofNewFile(Store store, Stage stage, Path path, int permissions, boolean overwrites)
      throws IOException {
    Draft draft = new Draft(store, stage, path);
    draft.permissions = permissions;
    draft.exact = !overwrites;
    draft.onlyAppends = !overwrites;
    draft.dirty = true;
    return draft;
  }

  private void restart(Version version) throws IOException {
    spool.truncate(0);
    localFrom = version.size();
    storedAs(version);
  }

  private void storedAs(Version version) {
    rebase(version);
    size = unchanged = inOrder = version.size();
    dirty = dropped = false;
    onlyAppends = true;
    exact |= size > 0;
  }

  /** Ends what an earlier {@code O_TRUNC} has allowed. */
  void stopOverwriting() {
    exact = true;
  }

  /** Takes the same bytes under another name, or with other attributes. */
  void rebase(Version version) {
    base = version;
    path = version.path;
    permissions = version.attributes.permissions();
    modified = version.attributes.modified();
  }

  /** Whether the store lacks some of it, or waits for more. */
  boolean isPending() {
    return dirty || upload != null;
  }

  /** Whether it must be committed before it can be read. */
  boolean hasDropped() {
    return dropped;
  }

  /** Whether some of the bytes before {@code end} would move if another client appended first. */
  boolean mayMove(long end) {
    return onlyAppends && Math.min(end, size) > unchanged && !(appending && upload != null);
  }

  long size() {
    return size;
  }

  long localFrom() {
    return localFrom;
  }

  Attributes attributes() {
    return Attributes.file(size).withPermissions(permissions).withTime(modified);
  }

  void read(Buffer into, long offset) throws IOException {
    into.readFrom(spool, offset);
  }

  /** A negative offset appends. */
  void write(Buffer data, long offset) throws IOException {
    long at = offset < 0 ? size : offset;
    requireRoom(at - size);
    takeBackFrom(at);
    if (at < localFrom) {
      download();
    }
    hasSeekedBack |= at < inOrder;
    onlyAppends &= offset < 0;
    exact |= offset < 0;
    touch(at);
    try {
      long end = at + data.writeTo(spool, at);
      inOrder = at <= inOrder ? Math.max(inOrder, end) : inOrder;
      size = Math.max(size, end);
    } catch (IOException e) {
      spool.truncate(size);
      StoreErrors.warn(path, "cannot stage it in " + stage + ": " + e.getMessage());
      throw e;
    }
  }

  void truncate(long newSize) throws IOException {
    requireRoom(newSize - size);
    if (newSize == 0) {
      abortUpload();
      dropped = hasSeekedBack = exact = false;
    }
    takeBackFrom(newSize);
    if (newSize > size) {
      spool.write(ByteBuffer.allocate(1), newSize - 1);
    } else {
      spool.truncate(newSize);
    }
    if (newSize != size || newSize == 0) {
      onlyAppends = false;
      touch(newSize);
    }
    size = newSize;
    localFrom = Math.min(localFrom, size);
    inOrder = Math.min(inOrder, size);
  }

  private void touch(long from) {
    unchanged = Math.min(unchanged, from);
    modified = Instant.now();
    dirty = true;
  }

  /** The store has no holes, so a gap counts too. */
  private void requireRoom(long bytes) throws IOException {
    if (bytes > STEP && bytes > stage.room()) {
      throw noRoom();
    }
  }

  private IOException noRoom() {
    return StoreErrors.refusal(
        Errno.ENOSPC,
        path,
        "it is not written in order, and " + stage + " has no room to stage it");
  }

  private void takeBackFrom(long offset) throws IOException {
    if (offset < sent) {
      if (dropped) {
        throw noRoom();
      }
      abortUpload();
    }
  }

  void abortUpload() {
    if (upload != null) {
      upload.abort();
    }
    upload = null;
    sent = 0;
  }

  /** Makes the spool have the whole file. */
  void download() throws IOException {
    requireRoom(localFrom);
    copy(
        base,
        localFrom,
        (bytes, offset) -> {
          for (ByteBuffer rest = ByteBuffer.wrap(bytes); rest.hasRemaining(); ) {
            spool.write(rest, offset + rest.position());
          }
        });
    localFrom = 0;
  }

  private void copy(Version version, long end, Sink sink) throws IOException {
    if (end == 0) {
      return;
    }
    try (Source source = store.open(version)) {
      byte[] bytes = {};
      for (long offset = 0; offset < end; offset += bytes.length) {
        int length = (int) Math.min(STEP, end - offset);
        bytes = bytes.length == length ? bytes : new byte[length];
        source.read(offset, bytes);
        sink.accept(bytes, offset);
      }
    }
  }

  /** Called after a write. After a failure here or in a commit, the draft is of no more use. */
  void sendAhead() throws IOException {
    if (hasSeekedBack || inOrder < size || size - Math.max(sent, unchanged) < STEP) {
      return;
    }
    // Before the spool can give way, the client may have buffered this step and the next.
    long staged = size - localFrom + Math.min(2L * STEP, store.uploadBuffers());
    boolean crowded = dropped || stage.isCrowded(spool, staged, 2L * STEP + store.uploadBuffers());
    // An append cannot be taken back, so it waits for the commit if it can.
    if (crowded || (unchanged == 0 && upload == null) || (upload != null && !appending)) {
      send();
    }
    if (crowded) {
      spool.truncate(0);
      localFrom = size;
      dropped = true;
    }
  }

  /**
   * Stores the file, and returns the version that this has made.
   *
   * @param sync whether to store it durably, and with more to come
   */
  Version commit(boolean sync) throws IOException {
    long start = System.nanoTime();
    for (int pause = 10; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MILLIS)) {
      try {
        return commitOnce(sync);
      } catch (IOException e) {
        if (System.nanoTime() - start > PATIENCE || !canAppendAgain(e)) {
          throw e;
        }
      }
      abortUpload();
      try {
        Thread.sleep(ThreadLocalRandom.current().nextInt(pause));
      } catch (InterruptedException e) {
        throw new InterruptedIOException();
      }
    }
  }

  /** Whether another client was in the way, and all appended bytes are here and none is stored. */
  private boolean canAppendAgain(IOException failure) throws IOException {
    if (!onlyAppends || dropped || (appending && upload != null)) {
      return false;
    }
    if (!StoreErrors.isStale(failure)) {
      return StoreErrors.is(failure, Errno.EBUSY);
    }
    Version now = store.find(path);
    if (now == null) {
      return store.isBeingReplaced(path) || store.find(path) != null;
    }
    // With our time it is ours: the client has repeated a request whose answer was lost.
    return !now.isDirectory() && !now.attributes.modified().equals(modified);
  }

  private Version commitOnce(boolean sync) throws IOException {
    boolean takesLong = upload != null || size > STEP;
    send();
    if (sync && upload.sync() && appending) {
      restart(upload.publish().run());
      sent = size;
      return base;
    }
    // Most uploads fill a file that this mount has just created, and are spared the lock.
    boolean contested =
        !appending && exact && replaced != null && (replaced.size() > 0 || onlyAppends);
    if (takesLong && !contested && !appending && (exact || replaced != null)) {
      requireUnchanged(store.find(path), replaced);
    }
    Version stored = contested ? store.finishOver(replaced, upload) : upload.finish();
    upload = null;
    sent = 0;
    if (appending && stored.size() < size) {
      throw StoreErrors.refusal(Errno.EIO, path, "the store has not kept what was appended");
    }
    if (appending || overtaken || stored.size() != size || (size > STEP && !hasSeekedBack)) {
      restart(stored);
    } else {
      // The next commit would have to download it again.
      storedAs(stored);
    }
    return stored;
  }

  private void send() throws IOException {
    if (upload == null) {
      start();
    }
    ByteBuffer chunk = ByteBuffer.allocate((int) Math.min(Blocks.SIZE, size - sent));
    while (sent < size) {
      if (spool.read(chunk.clear(), sent) < 0) {
        throw new EOFException("the staged file ends at " + sent + ", not at " + size);
      }
      upload.out().write(chunk.array(), 0, chunk.position());
      sent += chunk.position();
    }
  }

  /** Begins the upload, and sends what comes before the spool's part. */
  private void start() throws IOException {
    Version current = base == null && !exact ? null : store.find(path);
    overtaken =
        onlyAppends
            && current != null
            && !current.isDirectory()
            && (base == null || !current.hasBytesOf(base));
    if (!overtaken) {
      requireUnchanged(current, base);
    }
    replaced = current;
    boolean grows =
        overtaken || (current != null && base != null && unchanged == base.size() && unchanged > 0);
    // An empty file is replaced, which shows it whole, unless others may be appending too.
    boolean adds = current != null && (current.size() > 0 ? grows : onlyAppends && size < STEP);
    appending = adds && store.appends(current) && startAppending(current);
    if (appending) {
      sent = unchanged;
      return;
    }
    int mode = current == null ? permissions : current.attributes.permissions();
    upload = store.replace(new Upload.Target(path, current, mode, modified, grows, exact));
    copy(
        current,
        overtaken ? current.size() : localFrom,
        (bytes, offset) -> upload.out().write(bytes));
    sent = overtaken ? unchanged : localFrom;
  }

  /** False if the file has become read-only, which must not stop a descriptor that is open. */
  private boolean startAppending(Version current) throws IOException {
    try {
      upload = store.append(current);
      return true;
    } catch (IOException e) {
      if (!StoreErrors.is(e, Errno.EACCES)) {
        throw e;
      }
      return false;
    }
  }

  private void requireUnchanged(Version found, Version expected) throws IOException {
    boolean changed =
        found == null
            ? expected != null
            : found.isDirectory() || (exact && (expected == null || !found.hasBytesOf(expected)));
    if (changed) {
      throw StoreErrors.changed(path);
    }
  }

  @Override
  public void close() throws IOException {
    abortUpload();
    stage.release(spool);
  }
}
