package ru.serce.jnrfuse;

import java.lang.System.Logger.Level;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.function.IntSupplier;
import java.util.stream.Collectors;
import shunt.Errno;
import shunt.ErrnoException;
import shunt.Names;

/** Knows which operations a file system has, and turns their results into exceptions. */
final class Operations {
  private static final System.Logger LOG = System.getLogger("shunt.jnrfuse");

  private final Set<String> missing;
  private final boolean debug;

  Operations(FuseFS fileSystem, boolean debug) {
    this.debug = debug;
    missing =
        Arrays.stream(fileSystem.getClass().getMethods())
            .filter(method -> method.isAnnotationPresent(NotImplemented.class))
            .map(Method::getName)
            .collect(Collectors.toSet());
    List<String> unserved =
        List.of("bmap", "flock", "ioctl", "lock", "poll").stream().filter(this::has).toList();
    if (!unserved.isEmpty()) {
      LOG.log(
          Level.WARNING,
          fileSystem.getClass().getName()
              + " has "
              + unserved
              + ", which Shunt never calls; locks hold among the users of this mount only");
    }
  }

  boolean has(String name) {
    return !missing.contains(name);
  }

  /** A missing operation is ENOSYS, as in libfuse. */
  int call(String name, String path, IntSupplier operation) throws ErrnoException {
    if (!has(name)) {
      throw Errno.ENOSYS.exception(name);
    }
    int result = operation.getAsInt();
    if (debug) {
      LOG.log(Level.INFO, name + " " + Names.printable(path) + " = " + result);
    }
    if (result < 0) {
      throw new ErrnoException(-result, name);
    }
    return result;
  }

  /** For those that libfuse can do without. */
  void callIfImplemented(String name, String path, IntSupplier operation) throws ErrnoException {
    if (has(name)) {
      call(name, path, operation);
    }
  }
}
