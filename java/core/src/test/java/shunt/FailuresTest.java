package shunt;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.DirectoryNotEmptyException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemException;
import java.nio.file.NoSuchFileException;
import java.util.OptionalInt;
import java.util.concurrent.ExecutionException;
import org.junit.jupiter.api.Test;

class FailuresTest {
  private static void assertMaps(Errno expected, Throwable failure) {
    assertEquals(OptionalInt.of(expected.number()), Failures.number(failure));
  }

  @Test
  void exceptionsMapByClass() {
    assertMaps(Errno.ENOENT, new NoSuchFileException("f"));
    assertMaps(Errno.ENOTEMPTY, new DirectoryNotEmptyException("d"));
    assertMaps(Errno.EOPNOTSUPP, new UnsupportedOperationException());
    assertMaps(Errno.EDQUOT, Errno.EDQUOT.exception());
  }

  @Test
  void wrappersAreLookedInto() {
    assertMaps(Errno.EACCES, new UncheckedIOException(new AccessDeniedException("f")));
    assertMaps(Errno.EEXIST, new ExecutionException(new FileAlreadyExistsException("f")));
  }

  @Test
  void theJdksWordsForSystemErrorsAreUnderstood() {
    assertMaps(Errno.ENOSPC, new IOException("No space left on device"));
    assertMaps(Errno.EISDIR, new FileSystemException("f", null, "Is a directory"));
    assertMaps(Errno.EACCES, new FileNotFoundException("/f (Permission denied)"));
    assertMaps(Errno.ENOENT, new FileNotFoundException("/f"));
  }

  @Test
  void anythingElseIsUnknown() {
    assertEquals(OptionalInt.empty(), Failures.number(new IOException("the disk is on fire")));
    assertEquals(OptionalInt.empty(), Failures.number(new java.io.EOFException()));
    assertEquals(OptionalInt.empty(), Failures.number(new NullPointerException()));
  }

  @Test
  void successIsNoErrorNumber() {
    assertThrows(IllegalArgumentException.class, () -> new ErrnoException(0, "fine"));
  }
}
