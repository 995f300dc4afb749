package shunt;

import static java.util.Objects.requireNonNullElse;

import java.io.IOException;
import java.lang.System.Logger.Level;
import java.util.Locale;
import java.util.OptionalInt;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.LongConsumer;

/** Receives the native library's calls for one mount, and turns exceptions into error numbers. */
final class Bridge {
  static final System.Logger LOG = System.getLogger("shunt");

  /** In the order of {@code Op} in {@code frame.rs}. */
  private enum Op {
    LOOKUP,
    FORGET,
    GET_ATTRIBUTES,
    SET_ATTRIBUTES,
    READ_LINK,
    MAKE,
    LINK,
    UNLINK,
    REMOVE_DIRECTORY,
    RENAME,
    CREATE,
    OPEN,
    READ,
    WRITE,
    FLUSH,
    SYNC,
    ALLOCATE,
    RELEASE,
    OPEN_DIRECTORY,
    LIST_NAME,
    LIST_ENTRY,
    SYNC_DIRECTORY,
    RELEASE_DIRECTORY,
    ACCESS,
    SPACE,
    GET_XATTR,
    LIST_XATTRS,
    SET_XATTR,
    REMOVE_XATTR,
    UNMOUNTED
  }

  private static final Op[] OPS = Op.values();
  private static final AtomicInteger WORKERS = new AtomicInteger();

  final Nodes nodes = new Nodes();
  final CountDownLatch unmounted = new CountDownLatch(1);

  /** 0 until the mount has one. */
  volatile long mountId;

  private final ClassLoader loader =
      requireNonNullElse(
          Thread.currentThread().getContextClassLoader(), ClassLoader.getSystemClassLoader());
  private final ReplacedFiles replaced;
  private final NameCalls names;
  private final AttributeCalls attributes;
  private final FileCalls files;
  private final DirectoryCalls directories;

  Bridge(PathFileSystem fileSystem, MountOptions options) {
    LongConsumer invalidateAttributes = node -> Native.invalidateAttributes(mountId, node);
    attributes = new AttributeCalls(fileSystem, nodes, invalidateAttributes);
    replaced = new ReplacedFiles(fileSystem);
    names = new NameCalls(fileSystem, nodes, replaced);
    Admission admission = new Admission(options.cache(), invalidateAttributes);
    files = new FileCalls(fileSystem, nodes, attributes, replaced, admission, options.cache());
    directories = new DirectoryCalls(fileSystem, nodes);
  }

  /** Called from the native library. Returns 0, or an error number. */
  int serve(int code, long frameAddress) {
    Op op = OPS[code];
    Call call = Call.begin(this, frameAddress);
    try {
      Thread thread = Thread.currentThread();
      if (thread.getContextClassLoader() == null) {
        // The JVM has just attached this thread. Libraries such as Hadoop's load classes through
        // it.
        thread.setContextClassLoader(loader);
        thread.setName("shunt-worker-" + WORKERS.incrementAndGet());
      }
      dispatch(op, call);
      return 0;
    } catch (Throwable failure) {
      return answer(op, call.subject, failure);
    } finally {
      call.end();
      // Left set, the flag would close the first channel that the thread's next call touches.
      Thread.interrupted();
    }
  }

  private void dispatch(Op op, Call call) throws IOException {
    switch (op) {
      case LOOKUP -> names.lookup(call);
      case FORGET -> names.forget(call);
      case GET_ATTRIBUTES -> attributes.get(call);
      case SET_ATTRIBUTES -> attributes.set(call, files.getIfAny(call));
      case READ_LINK -> names.readLink(call);
      case MAKE -> names.make(call);
      case LINK -> names.link(call);
      case UNLINK -> names.remove(call, false);
      case REMOVE_DIRECTORY -> names.remove(call, true);
      case RENAME -> names.rename(call);
      case CREATE -> files.create(call);
      case OPEN -> files.open(call);
      case READ -> files.read(call);
      case WRITE -> files.write(call);
      case FLUSH -> files.flush(call);
      case SYNC -> files.sync(call);
      case ALLOCATE -> files.allocate(call);
      case RELEASE -> files.release(call);
      case OPEN_DIRECTORY -> directories.open(call);
      case LIST_NAME -> directories.name(call);
      case LIST_ENTRY -> directories.entry(call);
      case SYNC_DIRECTORY -> directories.sync(call);
      case RELEASE_DIRECTORY -> directories.release(call);
      case ACCESS -> attributes.access(call);
      case SPACE -> attributes.space(call);
      case GET_XATTR -> attributes.getXattr(call);
      case LIST_XATTRS -> attributes.listXattrs(call);
      case SET_XATTR -> attributes.setXattr(call);
      case REMOVE_XATTR -> attributes.removeXattr(call);
      case UNMOUNTED -> {
        try {
          replaced.unmounted();
        } finally {
          unmounted.countDown();
        }
      }
    }
  }

  private static int answer(Op op, String subject, Throwable failure) {
    OptionalInt known = Failures.number(failure);
    // Nobody waits for a release, so the log is the only place for its error.
    if (known.isEmpty() || op == Op.RELEASE) {
      String what = op.name().toLowerCase(Locale.ROOT).replace('_', ' ');
      LOG.log(
          Level.ERROR,
          what + (subject == null ? "" : " of " + Names.printable(subject)) + " failed",
          failure);
    }
    int number = known.orElse(Errno.EIO.number());
    // The kernel would take ENOSYS as leave to use this mount's files without ever opening them.
    return op == Op.OPEN && number == Errno.ENOSYS.number() ? Errno.EOPNOTSUPP.number() : number;
  }
}
