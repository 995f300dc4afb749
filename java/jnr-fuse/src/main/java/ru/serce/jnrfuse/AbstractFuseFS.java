package ru.serce.jnrfuse;

import java.io.IOException;
import java.nio.file.Path;
import java.util.concurrent.atomic.AtomicBoolean;
import jnr.ffi.Memory;
import jnr.ffi.Pointer;
import jnr.ffi.Runtime;
import ru.serce.jnrfuse.struct.FuseBufvec;
import ru.serce.jnrfuse.struct.FuseContext;
import shunt.Caller;
import shunt.Mount;

/** Mounts a {@link FuseFS} with Shunt. */
public abstract class AbstractFuseFS implements FuseFS {
  private static final int CONNECTION_INFO_SIZE = 256;

  /** A mount, and the thread that calls {@link #destroy} when it ends. */
  private record Session(Mount mount, Thread ending) {}

  protected final AtomicBoolean mounted = new AtomicBoolean();
  protected Path mountPoint;

  protected final LibFuse libFuse =
      new LibFuse() {
        @Override
        public long fuse_buf_size(FuseBufvec vector) {
          return BufferVectors.size(vector);
        }

        @Override
        public long fuse_buf_copy(FuseBufvec to, FuseBufvec from, int flags) {
          return BufferVectors.copy(to, from);
        }

        @Override
        public FuseContext fuse_get_context() {
          return context();
        }

        @Override
        public void fuse_exit(Pointer fuse) {
          umount();
        }
      };

  private volatile Session session;
  private volatile Pointer privateData;

  /** Who is calling; all zeros when nobody is, as in {@link #release}. */
  public FuseContext getContext() {
    return context();
  }

  private FuseContext context() {
    FuseContext context = new FuseContext(Runtime.getSystemRuntime());
    if (Caller.isPresent()) {
      Caller caller = Caller.current();
      context.uid.set(Integer.toUnsignedLong(caller.uid()));
      context.gid.set(Integer.toUnsignedLong(caller.gid()));
      context.pid.set(caller.pid());
    }
    context.private_data.set(privateData == null ? 0 : privateData.address());
    return context;
  }

  /** The name that the mount table shows, unless there is an {@code fsname} option. */
  protected String getFSName() {
    return getClass().getName();
  }

  @Override
  public void mount(Path mountPoint, boolean blocking, boolean debug, String[] arguments) {
    if (mounted.getAndSet(true)) {
      throw new FuseException("this file system is already mounted on " + this.mountPoint);
    }
    this.mountPoint = mountPoint;
    try {
      session = start(new Arguments(getFSName(), debug, arguments));
    } catch (IOException | RuntimeException e) {
      mounted.set(false);
      throw new FuseException(e.getMessage(), e);
    }
    Thread ending = session.ending;
    ending.start();
    if (blocking) {
      join(ending);
    }
  }

  private Session start(Arguments arguments) throws IOException {
    Operations operations = new Operations(this, arguments.debug);
    if (operations.has("init")) {
      privateData =
          init(Memory.allocateDirect(Runtime.getSystemRuntime(), CONNECTION_INFO_SIZE, true));
    }
    Mount mount;
    try {
      mount =
          Mount.mount(new Adapter(this, operations, arguments), mountPoint, arguments.options());
    } catch (IOException | RuntimeException e) {
      destroyIfImplemented(operations);
      throw e;
    }
    // Shunt's own hook would unmount, but not wait for destroy().
    Thread hook = new Thread(this::umount, "shunt-jnr-exit");
    java.lang.Runtime.getRuntime().addShutdownHook(hook);
    Thread ending = new Thread(() -> end(mount, operations, hook), "shunt-jnr-mount");
    ending.setDaemon(true);
    return new Session(mount, ending);
  }

  private void end(Mount mount, Operations operations, Thread hook) {
    try (mount) {
      mount.await();
      destroyIfImplemented(operations);
      java.lang.Runtime.getRuntime().removeShutdownHook(hook);
    } catch (IllegalStateException shuttingDown) {
      // The hook is running, and waits for this thread.
    } catch (IOException | InterruptedException e) {
      throw new FuseException("cannot unmount " + mountPoint, e);
    } finally {
      mounted.set(false);
    }
  }

  private void destroyIfImplemented(Operations operations) {
    if (operations.has("destroy")) {
      destroy(privateData);
    }
  }

  @Override
  public void umount() {
    Session current = session;
    if (current == null) {
      return;
    }
    try {
      current.mount.close();
    } catch (IOException e) {
      throw new FuseException("cannot unmount " + mountPoint, e);
    }
    // An operation that unmounts must return before the mount can end.
    if (!Caller.isPresent() && Thread.currentThread() != current.ending) {
      join(current.ending);
    }
  }

  private static void join(Thread thread) {
    try {
      thread.join();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }
}
