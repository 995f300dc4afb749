package shunt;

import java.io.IOException;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.Map;

/**
 * Translates the kernel's inode numbers to paths.
 *
 * <p>A {@link Node} lives as long as the kernel remembers it, and has a {@link Link} for each name
 * by which the kernel has found it. A call <em>pins</em> the link that it uses, with all its
 * ancestors; a rename or delete <em>claims</em> the links that it changes, which waits for their
 * pins to go and holds off new ones. So a path means one file for as long as a call has it.
 *
 * <p>This object's monitor guards all links and nodes. It is never held during a call to the file
 * system, and reads and writes never take it.
 */
final class Nodes {
  static final long ROOT = 1;

  /** One name of a node. */
  static final class Link {
    final Node node;
    private Link parent;
    private String name;
    private String path;
    private Map<String, Link> children;
    private Link earlier;
    private boolean attached;
    private int pins;
    private boolean claimed;

    private Link(Node node) {
      this.node = node;
    }

    /** Stable while the link is pinned. Only directories keep theirs. */
    String path() {
      String known = path;
      if (known == null) {
        known = parent.resolve(name);
        path = node.last().type() == FileType.DIRECTORY ? known : null;
      }
      return known;
    }

    String resolve(String child) {
      return parent == null ? "/" + child : path() + "/" + child;
    }

    long parentNumber() {
      return parent == null ? ROOT : parent.node.number;
    }

    private Link child(String child) {
      return children == null ? null : children.get(child);
    }
  }

  /** What a call does with a pinned path. */
  interface Use<T> {
    T apply(String path) throws IOException;
  }

  private final NodeTable byNumber = new NodeTable();
  private final Map<Long, Node> hardLinked = new HashMap<>();
  private final Link root;
  private int waiting;

  Nodes() {
    Node node = new Node(ROOT, Attributes.directory());
    byNumber.add(node);
    root = new Link(node);
    root.path = "/";
    root.attached = true;
    node.latestLink = root;
  }

  synchronized Node get(long number) throws ErrnoException {
    Node node = byNumber.get(number);
    if (node == null) {
      throw Errno.ESTALE.exception();
    }
    return node;
  }

  /** Runs {@code use} with a pinned name of the node. ESTALE makes the kernel look it up anew. */
  <T> T with(Call call, long number, Use<T> use) throws IOException {
    Link link = pin(number);
    try {
      call.subject = link.path();
      return use.apply(call.subject);
    } finally {
      unpin(link);
    }
  }

  synchronized Link pin(long number) throws ErrnoException {
    Link link = pinIfNamed(get(number));
    if (link == null) {
      throw Errno.ESTALE.exception();
    }
    return link;
  }

  /** Null if the node has been deleted. */
  synchronized Link pinIfNamed(Node node) {
    Link link;
    while ((link = nameOf(node)) != null && isClaimed(link)) {
      await();
    }
    count(link, 1);
    return link;
  }

  /** Pins two nodes in one step: holding one while waiting for the other could deadlock. */
  synchronized Link[] pinBoth(long first, long second) throws ErrnoException {
    while (true) {
      Link one = nameOf(get(first));
      Link other = nameOf(get(second));
      if (one == null || other == null) {
        throw Errno.ESTALE.exception();
      }
      if (!isClaimed(one) && !isClaimed(other)) {
        count(one, 1);
        count(other, 1);
        return new Link[] {one, other};
      }
      await();
    }
  }

  /**
   * Pins a child of a pinned directory, if the kernel knows it. The kernel checks a name that it
   * has cached without locking the directory, so the lookup could straddle a rename or a delete.
   */
  synchronized Link pinChild(Link directory, String name) {
    Link link;
    while ((link = directory.child(name)) != null && link.claimed) {
      await();
    }
    count(link, 1);
    return link;
  }

  synchronized void unpin(Link link) {
    count(link, -1);
    wake();
  }

  /**
   * Waits until no call uses a child of a pinned directory. Null if the kernel does not know it.
   */
  synchronized Link claim(Link directory, String name) {
    Link link = directory.child(name);
    if (link != null) {
      link.claimed = true;
      while (link.pins > 0) {
        await();
      }
    }
    return link;
  }

  synchronized void release(Link claimed) {
    if (claimed != null) {
      claimed.claimed = false;
      wake();
    }
  }

  /** Records that the kernel is being told of a name, and returns the node that it names. */
  synchronized Node enter(Link directory, String name, Attributes attributes) {
    Link known = directory.child(name);
    if (known != null && known.node.isSameFile(attributes)) {
      return enter(directory, name, known.node, attributes);
    }
    Node node = hardLinked.isEmpty() ? null : hardLinked.get(attributes.fileId());
    // If this is the file's only name, the node's others were of an earlier file with that id.
    if (node == null
        || !node.isSameFile(attributes)
        || (attributes.links() == 1 && node.latestLink != null)) {
      long number = preferredNumber(directory, name, attributes.fileId());
      while (number == 0 || byNumber.get(number) != null) {
        number = scramble(number + 1);
      }
      node = new Node(number, attributes);
      byNumber.add(node);
    }
    return enter(directory, name, node, attributes);
  }

  /** The same, for a name that is known to be of {@code node}. */
  synchronized Node enter(Link directory, String name, Node node, Attributes attributes) {
    Link link = directory.child(name);
    if (link == null || link != node.latestLink) {
      // The name seen last is the least likely to have gone behind the mount, so it goes first.
      detach(link);
      attach(link != null && link.node == node ? link : new Link(node), directory, name);
    }
    node.lookups++;
    update(node, attributes);
    return node;
  }

  /** The same, for a file that has just been created: whatever had the name before is gone. */
  synchronized Node enterNew(Link directory, String name, Attributes attributes) {
    detach(directory.child(name));
    if (!hardLinked.isEmpty()) {
      hardLinked.remove(attributes.fileId());
    }
    return enter(directory, name, attributes);
  }

  /**
   * The same, for attributes that were listed at {@code listedAt}. Null if they may be out of date,
   * because the directory or the file has been changed or opened since then.
   */
  synchronized Node enterListed(Link directory, String name, Attributes attributes, long listedAt) {
    Link known = directory.child(name);
    Node node = known != null ? known.node : hardLinked.get(attributes.fileId());
    boolean stale =
        directory.node.touchedSince(listedAt)
            || (node != null && (node.touchedSince(listedAt) || node.contradicts(attributes)));
    return stale ? null : enter(directory, name, attributes);
  }

  /** The number that a name has, or would most likely get. */
  synchronized long numberOf(Link directory, String name, long fileId) {
    Link known = directory.child(name);
    return known != null ? known.node.number : preferredNumber(directory, name, fileId);
  }

  synchronized void update(Node node, Attributes attributes) {
    node.remember(attributes);
    if (attributes.links() > 1
        && attributes.fileId() != 0
        && attributes.type() != FileType.DIRECTORY) {
      hardLinked.put(attributes.fileId(), node);
    }
  }

  /** Records that a name, which the kernel may know, does not exist. */
  synchronized void missing(Link directory, String name) {
    detach(directory.child(name));
  }

  /** Records that a name has gone, or has come to mean another file, behind the mount. */
  synchronized void lost(Link link) {
    detach(link);
  }

  /** Records the removal of a claimed link, which may be null. */
  synchronized void deleted(Link link) {
    if (link != null) {
      detach(link);
      link.node.touch();
      if (link.node.dropLink() == 0) {
        hardLinked.remove(link.node.last().fileId(), link.node);
      }
    }
  }

  /** Records the move of a claimed link, which may be null, to a name. */
  synchronized void moved(Link link, Link directory, String name) {
    if (link != null && link.node.lookups > 0) {
      detach(link);
      attach(link, directory, name);
      link.node.touch();
    }
  }

  /** Returns whether the node is gone. */
  synchronized boolean forget(long number, long lookups) {
    Node node = byNumber.get(number);
    if (node == null || number == ROOT || (node.lookups -= lookups) > 0) {
      return false;
    }
    while (node.latestLink != null) {
      Link link = node.latestLink;
      link.parent.node.inheritTouch(node);
      detach(link);
    }
    hardLinked.remove(node.last().fileId(), node);
    byNumber.remove(node);
    return true;
  }

  /** The node at an absolute path, or null if the kernel knows none. */
  synchronized Node find(String path) {
    Link link = root;
    for (String name : path.split("/", -1)) {
      if (!name.isEmpty() && (link = link.child(name)) == null) {
        return null;
      }
    }
    return link.node;
  }

  /**
   * Programs see the number as st_ino, so it should be the same after the kernel has forgotten it.
   */
  private static long preferredNumber(Link directory, String name, long fileId) {
    if (fileId != 0) {
      return fileId;
    }
    long hash = directory.node.number;
    for (int i = 0; i < name.length(); i++) {
      hash = scramble(hash + name.charAt(i));
    }
    return hash;
  }

  private static long scramble(long value) {
    long product = value * 0x9E3779B97F4A7C15L;
    return (product ^ (product >>> 32)) & Long.MAX_VALUE;
  }

  private static Link nameOf(Node node) {
    for (Link link = node.latestLink; link != null; link = link.earlier) {
      Link step = link;
      while (step != null && step.attached) {
        step = step.parent;
      }
      if (step == null) {
        return link;
      }
    }
    return null;
  }

  private static boolean isClaimed(Link link) {
    for (; link != null; link = link.parent) {
      if (link.claimed) {
        return true;
      }
    }
    return false;
  }

  private static void count(Link link, int pins) {
    for (; link != null; link = link.parent) {
      link.pins += pins;
    }
  }

  private static void attach(Link link, Link directory, String name) {
    link.parent = directory;
    link.name = name;
    if (directory.children == null) {
      directory.children = new HashMap<>();
    }
    detach(directory.children.put(name, link));
    link.attached = true;
    link.earlier = link.node.latestLink;
    link.node.latestLink = link;
    if (link.path != null) {
      forgetPaths(link);
    }
  }

  private static void forgetPaths(Link top) {
    Deque<Link> pending = new ArrayDeque<>();
    for (Link link = top; link != null; link = pending.poll()) {
      if (link.path != null && link.children != null) {
        pending.addAll(link.children.values());
      }
      link.path = null;
    }
  }

  private static void detach(Link link) {
    if (link == null || !link.attached) {
      return;
    }
    link.attached = false;
    link.parent.children.remove(link.name, link);
    if (link.node.latestLink == link) {
      link.node.latestLink = link.earlier;
    } else {
      Link later = link.node.latestLink;
      while (later.earlier != link) {
        later = later.earlier;
      }
      later.earlier = link.earlier;
    }
  }

  @SuppressWarnings("WaitNotInLoop") // the loop is the caller's
  private void await() {
    waiting++;
    try {
      wait();
    } catch (InterruptedException e) {
      // Only the file system's own code interrupts a worker.
    } finally {
      waiting--;
    }
  }

  private void wake() {
    if (waiting > 0) {
      notifyAll();
    }
  }
}
