package shunt.hadoop;

import java.io.IOException;
import java.io.InputStream;
import java.lang.System.Logger.Level;
import java.nio.file.Files;
import java.util.OptionalLong;
import java.util.UUID;
import org.apache.hadoop.fs.CommonPathCapabilities;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.Options;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.StreamCapabilities;
import org.apache.hadoop.fs.permission.FsPermission;
import shunt.Buffer;
import shunt.Caller;
import shunt.Errno;
import shunt.ErrnoException;
import shunt.Names;

/**
 * What all opens of one file share: above all its one output stream.
 *
 * <p>A store shows a file only once its stream is closed. That cannot wait for the last handle's
 * release, which comes after {@code close} has returned. So the stream is closed at a descriptor's
 * close, and is taken up again if more is written: by appending, or where the store cannot, by
 * writing a longer copy that then replaces the file.
 */
final class StoredFile {
  private static final System.Logger LOG = System.getLogger("shunt.hadoop");
  private static final int STREAM_BUFFER = 64 * 1024;

  private final FileSystem store;
  private Path path;
  private boolean deleted;

  /** Null when the store has all that was written. */
  private Sequencer pending;

  private FSDataOutputStream out;

  /** Where {@link #out} goes, if not to {@link #path}. */
  private Path copy;

  /** Set when accepted bytes were lost. Every later write, sync and close reports it. */
  private IOException failure;

  private int lastWriter;
  private long version;

  /** Guarded by the table of open files. */
  int opens;

  /** Its key in that table. */
  volatile String name;

  StoredFile(FileSystem store, Path path) {
    this.store = store;
    this.path = path;
  }

  synchronized void movedTo(Path path) {
    this.path = path;
  }

  synchronized void deleted() {
    deleted = true;
  }

  /** The size, if the store does not know it yet. */
  synchronized OptionalLong pendingSize() {
    return pending == null ? OptionalLong.empty() : OptionalLong.of(pending.size());
  }

  /** Completes the file, and returns a number that changes whenever its content has. */
  synchronized long settle() throws IOException {
    if (pending != null) {
      complete();
    }
    return version;
  }

  synchronized FSDataInputStream openInput() throws IOException {
    checkExists();
    return store.open(path, STREAM_BUFFER);
  }

  synchronized long storedSize() throws IOException {
    checkExists();
    return store.getFileStatus(path).getLen();
  }

  synchronized void create(FsPermission permission) throws IOException {
    out = create(path, permission, false);
    pending = new Sequencer(0);
  }

  /** A negative offset appends. */
  synchronized void write(Buffer data, long offset) throws IOException {
    Sequencer sequencer = sequencer();
    long at = offset < 0 ? sequencer.size() : offset;
    String objection = sequencer.objection(at, data.remaining());
    if (objection != null) {
      throw refuse(objection);
    }
    FSDataOutputStream stream = stream();
    lastWriter = Caller.currentPid();
    try {
      sequencer.write(data, at, stream);
    } catch (IOException | RuntimeException e) {
      throw fail(e);
    }
  }

  synchronized void truncate(long size) throws IOException {
    if (sequencer().resize(size)) {
      return;
    }
    if (size > 0) {
      throw refuse("the store cannot shorten a file, except to nothing");
    }
    complete();
    out = create(path, store.getFileStatus(path).getPermission(), true);
    pending = new Sequencer(0);
  }

  /** At the close of a descriptor. */
  synchronized void flush() throws IOException {
    checkIntact();
    if (pending != null && !writerWillFlush()) {
      complete();
    }
  }

  /**
   * A child that has inherited the descriptor closes it too. Completing the file then would have
   * its parent's next write copy it, and the parent's own close is still to come.
   */
  private boolean writerWillFlush() {
    int closer = Caller.currentPid();
    return lastWriter != 0
        && closer != 0
        && closer != lastWriter
        && Files.exists(java.nio.file.Path.of("/proc/" + lastWriter))
        && !Files.exists(java.nio.file.Path.of("/proc/" + closer + "/task/" + lastWriter));
  }

  synchronized void sync() throws IOException {
    checkIntact();
    if (out == null || copy != null || !out.hasCapability(StreamCapabilities.HSYNC)) {
      settle();
      return;
    }
    try {
      pending.drain(out);
      out.hsync();
    } catch (IOException | RuntimeException e) {
      throw fail(e);
    }
  }

  private void complete() throws IOException {
    if (out == null && pending.size() == pending.streamed()) {
      pending = null;
      return;
    }
    try {
      pending.drain(stream());
      out.close();
      if (copy != null) {
        FileUtil.rename(store, copy, path, Options.Rename.OVERWRITE);
      }
    } catch (IOException | RuntimeException e) {
      throw fail(e);
    }
    forgetStream();
  }

  private Sequencer sequencer() throws IOException {
    checkIntact();
    checkExists();
    if (pending == null) {
      pending = new Sequencer(storedSize());
    }
    return pending;
  }

  private FSDataOutputStream stream() throws IOException {
    if (out != null) {
      return out;
    }
    FileStatus status = store.getFileStatus(path);
    if (status.getLen() != pending.streamed()) {
      pending = null;
      throw Errno.ESTALE.exception(path + " has been changed by another writer");
    }
    if (status.getLen() == 0) {
      out = create(path, status.getPermission(), true);
    } else if (store.hasPathCapability(path, CommonPathCapabilities.FS_APPEND)) {
      out = store.append(path, STREAM_BUFFER);
    } else {
      Path temporary = new Path(path.getParent(), ".shunt-" + UUID.randomUUID());
      out = create(temporary, status.getPermission(), false);
      copy = temporary;
      try (InputStream old = openInput()) {
        old.transferTo(out);
      } catch (IOException | RuntimeException e) {
        throw fail(e);
      }
    }
    return out;
  }

  private FSDataOutputStream create(Path file, FsPermission permission, boolean overwrite)
      throws IOException {
    FSDataOutputStream stream =
        store.create(
            file,
            permission,
            overwrite,
            STREAM_BUFFER,
            store.getDefaultReplication(file),
            store.getDefaultBlockSize(file),
            null);
    try {
      HadoopFileSystem.undoUmask(store, file, permission);
      return stream;
    } catch (IOException | RuntimeException e) {
      try (stream) {
        throw e;
      }
    }
  }

  private IOException fail(Exception cause) {
    if (failure == null) {
      failure = StoreErrors.translate(cause);
      LOG.log(Level.ERROR, "writing " + Names.printable(path.toString()) + " failed", cause);
    }
    try {
      if (out != null) {
        out.close();
      }
    } catch (IOException | RuntimeException e) {
      LOG.log(Level.DEBUG, "the broken stream does not close either", e);
    }
    try {
      // If the store has deleted the file and then failed to rename the copy, that is all there is.
      if (copy != null && store.exists(path)) {
        store.delete(copy, false);
      }
    } catch (IOException e) {
      LOG.log(Level.WARNING, "cannot remove " + Names.printable(copy.toString()), e);
    }
    forgetStream();
    return failure;
  }

  private void forgetStream() {
    pending = null;
    out = null;
    copy = null;
    lastWriter = 0;
    version++;
  }

  private ErrnoException refuse(String reason) {
    LOG.log(Level.WARNING, Names.printable(path.toString()) + ": " + reason);
    return Errno.EOPNOTSUPP.exception(reason);
  }

  private void checkIntact() throws IOException {
    if (failure != null) {
      throw failure;
    }
  }

  private void checkExists() throws ErrnoException {
    if (deleted) {
      throw Errno.ESTALE.exception(path + " has been deleted");
    }
  }
}
