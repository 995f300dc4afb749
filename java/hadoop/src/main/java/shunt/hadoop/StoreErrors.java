package shunt.hadoop;

import java.io.IOException;
import java.lang.System.Logger.Level;
import java.util.Map;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.ipc.RemoteException;
import shunt.Errno;
import shunt.ErrnoException;
import shunt.Names;

/**
 * Gives Hadoop's and Alluxio's exceptions their error numbers. It goes by name, since the classes
 * are in jars that may be absent, or on the server.
 */
final class StoreErrors {
  static final System.Logger LOG = System.getLogger("shunt.hadoop");

  private static final Map<String, Errno> BY_NAME =
      Map.ofEntries(
          Map.entry("AccessControlException", Errno.EACCES),
          Map.entry("AlreadyBeingCreatedException", Errno.EBUSY),
          Map.entry("AlreadyExistsException", Errno.EEXIST),
          Map.entry("ClusterStorageCapacityExceededException", Errno.ENOSPC),
          Map.entry("DSQuotaExceededException", Errno.EDQUOT),
          Map.entry("DirectoryNotEmptyException", Errno.ENOTEMPTY),
          Map.entry("FileAlreadyExistsException", Errno.EEXIST),
          Map.entry("FileDoesNotExistException", Errno.ENOENT),
          Map.entry("InvalidPathException", Errno.EINVAL),
          Map.entry("MaxDirectoryItemsExceededException", Errno.ENOSPC),
          Map.entry("NSQuotaExceededException", Errno.EDQUOT),
          Map.entry("ParentNotDirectoryException", Errno.ENOTDIR),
          Map.entry("PathComponentTooLongException", Errno.ENAMETOOLONG),
          Map.entry("PathIsNotEmptyDirectoryException", Errno.ENOTEMPTY),
          Map.entry("PathPermissionException", Errno.EACCES),
          Map.entry("PermissionDeniedException", Errno.EACCES),
          Map.entry("QuotaByStorageTypeExceededException", Errno.EDQUOT),
          Map.entry("RecoveryInProgressException", Errno.EBUSY),
          Map.entry("RemoteFileChangedException", Errno.ESTALE),
          Map.entry("ResourceExhaustedException", Errno.ENOSPC),
          Map.entry("SafeModeException", Errno.EROFS),
          Map.entry("SnapshotAccessControlException", Errno.EROFS));

  interface Query<T> {
    T run() throws IOException;
  }

  interface Action {
    void run() throws IOException;
  }

  private StoreErrors() {}

  static <T> T ask(Query<T> query) throws IOException {
    try {
      return query.run();
    } catch (IOException | IllegalArgumentException e) {
      throw translate(e);
    }
  }

  static void perform(Action action) throws IOException {
    ask(
        () -> {
          action.run();
          return null;
        });
  }

  /** For tidying up, whose failure changes no outcome. */
  static void quietly(Action step) {
    try {
      step.run();
    } catch (IOException | RuntimeException e) {
      LOG.log(Level.DEBUG, "tidying up has failed", e);
    }
  }

  static ErrnoException changed(Path path) {
    return Errno.ESTALE.exception(path + " has been replaced or deleted by another client");
  }

  static boolean isStale(Exception failure) {
    return is(failure, Errno.ESTALE);
  }

  static boolean is(Exception failure, Errno errno) {
    return translate(failure) instanceof ErrnoException answer && answer.is(errno);
  }

  /** A program learns only the number, so the reason goes to the log. */
  static ErrnoException refusal(Path path, String reason) {
    return refusal(Errno.EOPNOTSUPP, path, reason);
  }

  static ErrnoException refusal(Errno errno, Path path, String reason) {
    warn(path, reason);
    return errno.exception(reason);
  }

  static void warn(Path path, String text) {
    LOG.log(Level.WARNING, Names.printable(path + ": " + text));
  }

  static IOException translate(Exception failure) {
    for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
      String name =
          cause instanceof RemoteException remote
              ? remote.getClassName()
              : cause.getClass().getName();
      Errno errno =
          BY_NAME.get(name.substring(Math.max(name.lastIndexOf('.'), name.lastIndexOf('$')) + 1));
      if (errno != null) {
        return errno.exception(String.valueOf(cause.getMessage()));
      }
    }
    if (failure instanceof IOException other) {
      return other;
    }
    // HDFS's word for a name that it does not allow, such as one with a colon.
    return String.valueOf(failure.getMessage()).contains("is not a valid DFS filename")
        ? Errno.EINVAL.exception(failure.getMessage())
        : new IOException(failure);
  }
}
