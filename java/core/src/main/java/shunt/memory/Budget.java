package shunt.memory;

import java.util.concurrent.atomic.AtomicLong;
import shunt.Errno;
import shunt.ErrnoException;

/** The memory that a file system may take, so that a full one says ENOSPC and the JVM lives on. */
final class Budget {
  final long capacity;
  private final AtomicLong used = new AtomicLong();

  Budget(long capacity) {
    this.capacity = capacity;
  }

  /** A negative number gives bytes back. */
  void take(long bytes) throws ErrnoException {
    if (used.addAndGet(bytes) > capacity && bytes > 0) {
      giveBack(bytes);
      throw Errno.ENOSPC.exception();
    }
  }

  void giveBack(long bytes) {
    used.addAndGet(-bytes);
  }

  long free() {
    return Math.max(0, capacity - used.get());
  }
}
