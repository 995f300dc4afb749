package shunt;

import java.io.IOException;
import java.util.LinkedHashSet;
import java.util.OptionalLong;
import java.util.Set;
import java.util.function.LongConsumer;
import shunt.MountOptions.Cache;

/**
 * Admits a new handle to a node only once the kernel means the same file, and knows its size. The
 * kernel ends each read at the size that it has, and an open cannot give it another.
 *
 * <p>On ESTALE the kernel looks the name up again, but only once. A file that has changed again by
 * then has its attributes invalidated instead, which all calls heed but those that splice.
 */
final class Admission {
  /** An opener does not return if its lookup fails, so the oldest are forgotten. */
  private static final int MOST_SENT_BACK = 1024;

  private final boolean watchesSizes;
  private final LongConsumer invalidateAttributes;
  private final Set<Integer> sentBack = new LinkedHashSet<>();

  Admission(Cache cache, LongConsumer invalidateAttributes) {
    watchesSizes = cache != Cache.EXCLUSIVE;
    this.invalidateAttributes = invalidateAttributes;
  }

  /** Whether this may be the kernel's last attempt at the thread's open. True only once. */
  synchronized boolean takeReturn(int thread) {
    // Threads outside the mount's pid namespace all have the number 0.
    return thread == 0 || sentBack.remove(thread);
  }

  /** Records that the thread's first attempt gets ESTALE. */
  synchronized void expectReturn(int thread) {
    if (sentBack.add(thread) && sentBack.size() > MOST_SENT_BACK) {
      sentBack.remove(sentBack.iterator().next());
    }
  }

  /** Closes the handle if it is refused. */
  OpenFile admit(Node node, Handle handle, OpenFlags flags, boolean lastAttempt)
      throws IOException {
    OpenFile file;
    try {
      file = register(node, handle, flags, lastAttempt);
    } catch (IOException | RuntimeException e) {
      try (handle) {
        throw e;
      }
    }
    if (handle.isDetached()) {
      // Until now, a lookup could have given this node the size of the newer file.
      try (file) {
        throw Errno.ESTALE.exception();
      }
    }
    return file;
  }

  private OpenFile register(Node node, Handle handle, OpenFlags flags, boolean lastAttempt)
      throws IOException {
    Attributes opened = handle.openedAttributes().orElse(null);
    if (node.isDetached() || (opened != null && !node.isSameFile(opened))) {
      throw Errno.ESTALE.exception();
    }
    OptionalLong size = opened != null ? OptionalLong.of(opened.size()) : handle.sizeIfKnown();
    // No other opener may get by before the kernel has forgotten.
    synchronized (node) {
      // A file that is still open has not been replaced, if its handles can tell.
      if (watchesSizes && size.isPresent() && (opened == null || !node.isOpen())) {
        if (!lastAttempt && !node.hasSize(size.getAsLong())) {
          throw Errno.ESTALE.exception();
        }
        if (node.correctSize(size.getAsLong())) {
          invalidateAttributes.accept(node.number);
        }
      }
      return OpenFile.register(node, handle, flags);
    }
  }
}
