package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertSame;
import static shunt.tests.Workbench.python;

import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.logging.LogRecord;
import java.util.logging.Logger;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import shunt.Buffer;
import shunt.Errno;
import shunt.Handle;
import shunt.OpenFlags;
import shunt.PathFileSystem;

/** What becomes of a file system's exceptions. */
class ErrorTest {
  private static final String READ = "attempt(os.read, os.open('f', os.O_RDONLY), 9)";

  @RegisterExtension final Workbench bench = new Workbench();

  private final Logger logger = Logger.getLogger("shunt");
  private final List<LogRecord> logged = new CopyOnWriteArrayList<>();

  @BeforeEach
  void captureLog() {
    logger.setFilter(entry -> !logged.add(entry));
  }

  @AfterEach
  void releaseLog() {
    logger.setFilter(null);
  }

  static Stream<Throwable> unknownFailures() {
    return Stream.of(
        new IllegalStateException("bug"),
        new java.io.EOFException(),
        new StackOverflowError(),
        new OutOfMemoryError(),
        new InterruptedException());
  }

  /** As Kotlin and Scala can. */
  @SuppressWarnings("unchecked")
  private static <T extends Throwable> void throwUnchecked(Throwable failure) throws T {
    throw (T) failure;
  }

  /** jnr-fuse takes such an exception for the end of the file, and jfuse ends the JVM. */
  @ParameterizedTest
  @MethodSource("unknownFailures")
  void anUnknownExceptionIsLoggedAndIsEio(Throwable failure) throws IOException {
    for (String options : List.of("", "direct_io", "ro,cache=exclusive")) {
      logged.clear();
      Handle failing =
          (into, offset) -> {
            into.putZeros(2);
            throwUnchecked(failure);
          };
      assertEquals(
          "EIO\n['f']",
          python(bench.path(FlatFiles.servedBy(failing), options), READ + "; print(os.listdir())"));
      assertEquals("read of /f failed", logged.get(0).getMessage());
      assertSame(failure, logged.get(0).getThrown());
    }
  }

  @Test
  void aKnownExceptionIsItsErrnoAndIsNotLogged() throws IOException {
    Handle denied =
        (into, offset) -> {
          throw new AccessDeniedException("f");
        };
    Path mount = bench.path(FlatFiles.servedBy(denied), "direct_io");
    assertEquals(
        "EACCES\nENOENT\nEROFS\nENAMETOOLONG",
        python(
            mount,
            READ + "; attempt(os.stat, 'g'); attempt(os.mkdir, 'd'); attempt(os.stat, 'n' * 256)"));
    assertEquals(List.of(), logged);
  }

  @Test
  void aNullHandleIsEio() throws IOException {
    assertEquals(
        "EIO",
        python(bench.path(FlatFiles.servedBy(null), ""), "attempt(os.open, 'f', os.O_RDONLY)"));
    assertEquals("open of /f failed", logged.get(0).getMessage());
  }

  @Test
  void enosysFromOpenDoesNotTurnOpensOff() throws IOException {
    PathFileSystem refusing =
        new FlatFiles() {
          @Override
          public Handle open(String path, OpenFlags flags) throws IOException {
            throw Errno.ENOSYS.exception();
          }
        };
    assertEquals(
        "EOPNOTSUPP", python(bench.path(refusing, ""), "attempt(os.open, 'f', os.O_RDONLY)"));
  }

  @Test
  void closeReportsTheErrorOfFlush() throws IOException {
    Handle full =
        new Handle() {
          @Override
          public void read(Buffer into, long offset) {}

          @Override
          public void flush() throws IOException {
            throw Errno.ENOSPC.exception();
          }
        };
    assertEquals(
        "ENOSPC",
        python(
            bench.path(FlatFiles.servedBy(full), ""),
            "attempt(os.close, os.open('f', os.O_WRONLY))"));
  }

  @Test
  void aWriteThatTakesNothingIsEio() throws IOException {
    Handle idle =
        new Handle() {
          @Override
          public void read(Buffer into, long offset) {}

          @Override
          public void write(Buffer data, long offset) {}
        };
    assertEquals(
        "EIO",
        python(
            bench.path(FlatFiles.servedBy(idle), "direct_io"),
            "attempt(os.write, os.open('f', os.O_WRONLY), b'x')"));
  }

  @Test
  void anImpossibleNameDoesNotHideTheOthers() throws IOException {
    FlatFiles files = new FlatFiles();
    files.texts.put("/a/b", "");
    files.texts.put("/" + "n".repeat(256), "");
    assertEquals("['f']", python(bench.path(files, ""), "print(os.listdir())"));
    assertEquals(2, logged.size());
  }
}
