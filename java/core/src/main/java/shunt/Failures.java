package shunt;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.io.UncheckedIOException;
import java.net.SocketTimeoutException;
import java.nio.channels.NonReadableChannelException;
import java.nio.channels.NonWritableChannelException;
import java.nio.file.AccessDeniedException;
import java.nio.file.AtomicMoveNotSupportedException;
import java.nio.file.DirectoryIteratorException;
import java.nio.file.DirectoryNotEmptyException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemException;
import java.nio.file.FileSystemLoopException;
import java.nio.file.InvalidPathException;
import java.nio.file.NoSuchFileException;
import java.nio.file.NotDirectoryException;
import java.nio.file.NotLinkException;
import java.nio.file.ReadOnlyFileSystemException;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.OptionalInt;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;

/** Finds the error number that an exception stands for. */
final class Failures {
  /** A subclass must come before its superclass. */
  private static final List<Map.Entry<Class<?>, Errno>> BY_CLASS =
      List.of(
          Map.entry(NoSuchFileException.class, Errno.ENOENT),
          Map.entry(AccessDeniedException.class, Errno.EACCES),
          Map.entry(FileAlreadyExistsException.class, Errno.EEXIST),
          Map.entry(DirectoryNotEmptyException.class, Errno.ENOTEMPTY),
          Map.entry(NotDirectoryException.class, Errno.ENOTDIR),
          Map.entry(NotLinkException.class, Errno.EINVAL),
          Map.entry(FileSystemLoopException.class, Errno.ELOOP),
          Map.entry(AtomicMoveNotSupportedException.class, Errno.EXDEV),
          Map.entry(SocketTimeoutException.class, Errno.ETIMEDOUT),
          Map.entry(InterruptedIOException.class, Errno.EINTR),
          Map.entry(InvalidPathException.class, Errno.EINVAL),
          Map.entry(ReadOnlyFileSystemException.class, Errno.EROFS),
          Map.entry(NonReadableChannelException.class, Errno.EBADF),
          Map.entry(NonWritableChannelException.class, Errno.EBADF),
          Map.entry(SecurityException.class, Errno.EACCES),
          Map.entry(UnsupportedOperationException.class, Errno.EOPNOTSUPP));

  private Failures() {}

  /** Empty if the exception means nothing to a calling program. */
  static OptionalInt number(Throwable failure) {
    if (failure instanceof ErrnoException answer) {
      return OptionalInt.of(answer.number());
    }
    if (isWrapper(failure) && failure.getCause() != null) {
      return number(failure.getCause());
    }
    // java.io throws FileNotFoundException for every failed open: only its text has the reason.
    if (failure instanceof FileNotFoundException) {
      return OptionalInt.of(byReason(failure.getMessage()).orElse(Errno.ENOENT.number()));
    }
    for (Map.Entry<Class<?>, Errno> known : BY_CLASS) {
      if (known.getKey().isInstance(failure)) {
        return OptionalInt.of(known.getValue().number());
      }
    }
    if (failure instanceof FileSystemException other) {
      return byReason(other.getReason());
    }
    return failure.getClass() == IOException.class
        ? byReason(failure.getMessage())
        : OptionalInt.empty();
  }

  static boolean is(Throwable failure, Errno errno) {
    return number(failure).orElse(0) == errno.number();
  }

  private static boolean isWrapper(Throwable failure) {
    return failure instanceof UncheckedIOException
        || failure instanceof DirectoryIteratorException
        || failure instanceof ExecutionException
        || failure instanceof CompletionException;
  }

  /** The JDK reports most system errors only as the C library's words for them. */
  private static OptionalInt byReason(String reason) {
    if (reason != null) {
      String text = reason.toLowerCase(Locale.ROOT);
      for (Errno errno : Errno.values()) {
        String words = errno.description().toLowerCase(Locale.ROOT);
        if (text.equals(words)
            || text.endsWith("': " + words)
            || text.endsWith("(" + words + ")")
            || text.startsWith(words + " or unable to access")) {
          return OptionalInt.of(errno.number());
        }
      }
    }
    return OptionalInt.empty();
  }
}
