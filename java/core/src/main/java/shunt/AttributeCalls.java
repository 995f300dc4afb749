package shunt;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.time.Instant;
import java.util.Optional;
import java.util.function.LongConsumer;
import shunt.Nodes.Link;

/** The operations on attributes, ordinary and extended. */
final class AttributeCalls {
  private static final int UNCHANGED = -1;
  private static final int SET_UID = 04000;
  private static final int SET_GID = 02000;
  private static final int GROUP_EXECUTE = 010;
  private static final int XATTR_CREATE = 1;
  private static final int XATTR_REPLACE = 2;

  // The tags that Frame::put_time_change writes.
  private static final int TIME_NOW = 1;
  private static final int TIME_GIVEN = 2;

  private record Change(
      long size,
      int permissions,
      int uid,
      int gid,
      Optional<Instant> accessed,
      Optional<Instant> modified,
      boolean clearSetId) {
    static final Change CLEAR_SET_ID =
        new Change(
            UNCHANGED, UNCHANGED, UNCHANGED, UNCHANGED, Optional.empty(), Optional.empty(), true);

    static Change read(Call call) {
      long size = call.getLong();
      Instant now = Instant.now();
      // A truncation comes with "modified now", which it implies anyway.
      Optional<Instant> ifNow = size == UNCHANGED ? Optional.of(now) : Optional.empty();
      return new Change(
          size,
          call.getInt(),
          call.getInt(),
          call.getInt(),
          time(call, ifNow),
          time(call, ifNow),
          call.getBoolean());
    }

    private static Optional<Instant> time(Call call, Optional<Instant> ifNow) {
      return switch (call.getInt()) {
        case TIME_NOW -> ifNow;
        case TIME_GIVEN -> Optional.of(call.getTime());
        default -> Optional.empty();
      };
    }

    boolean changesOwner() {
      return uid != UNCHANGED || gid != UNCHANGED;
    }

    boolean changesTimes() {
      return accessed.isPresent() || modified.isPresent();
    }

    /** The permissions to set on a file that has {@code current}, if any. */
    int permissionsFor(Attributes current) {
      return permissions == UNCHANGED && clearSetId && hasSetId(current)
          ? withoutSetId(current)
          : permissions;
    }
  }

  private final PathFileSystem fileSystem;
  private final Nodes nodes;
  private final LongConsumer invalidate;

  AttributeCalls(PathFileSystem fileSystem, Nodes nodes, LongConsumer invalidate) {
    this.fileSystem = fileSystem;
    this.nodes = nodes;
    this.invalidate = invalidate;
  }

  static Attributes fetch(PathFileSystem fileSystem, Call call, String path) throws IOException {
    call.subject = path;
    Attributes attributes = fileSystem.attributes(path);
    if (attributes == null) {
      throw new IllegalStateException(
          "attributes() returned null; throw ENOENT for a missing file");
    }
    return attributes;
  }

  void get(Call call) throws IOException {
    reply(call, nodes.get(call.getLong()));
  }

  void set(Call call, OpenFile through) throws IOException {
    Node node = nodes.get(call.getLong());
    apply(call, node, through, Change.read(call));
    reply(call, node);
  }

  /** What a write by an unprivileged caller does first. */
  void clearSetId(Call call, OpenFile file) throws IOException {
    if (hasSetId(file.node.last())) {
      apply(call, file.node, file, Change.CLEAR_SET_ID);
      // After a write that bypasses its cache, the kernel would go on with the old mode.
      invalidate.accept(file.node.number);
      nodes.update(file.node, current(call, file.node));
    }
  }

  private void reply(Call call, Node node) throws IOException {
    Attributes attributes = current(call, node);
    nodes.update(node, attributes);
    call.reply().put(node, attributes);
  }

  private Attributes current(Call call, Node node) throws IOException {
    for (Link link; (link = nodes.pinIfNamed(node)) != null; ) {
      try {
        Attributes attributes = fetch(fileSystem, call, link.path());
        if (node.isSameFile(attributes)) {
          return attributes;
        }
      } catch (IOException e) {
        if (node.number == Nodes.ROOT || !Failures.is(e, Errno.ENOENT)) {
          throw e;
        }
      } finally {
        nodes.unpin(link);
      }
      nodes.lost(link);
    }
    try (OpenFile file = node.borrow(flags -> true)) {
      if (file == null && node.last().links() > 0) {
        throw Errno.ESTALE.exception();
      }
      Attributes estimate = node.estimate();
      if (file == null) {
        return estimate;
      }
      Optional<Attributes> known = file.handle.attributes();
      return known.isPresent()
          ? known.get()
          : estimate.withSize(file.handle.sizeIfKnown().orElse(estimate.size()));
    }
  }

  private void apply(Call call, Node node, OpenFile through, Change change) throws IOException {
    Link link = nodes.pinIfNamed(node);
    try {
      if (link != null) {
        call.subject = link.path();
        if (through == null || change.permissionsFor(node.last()) != UNCHANGED) {
          requireStillNamed(call, link);
        }
        applyByName(link, through, change);
      } else if (through != null) {
        applyByHandle(through, change);
      } else {
        try (OpenFile file = node.borrow(flags -> change.size == UNCHANGED || flags.writes())) {
          if (file == null) {
            throw Errno.ESTALE.exception();
          }
          applyByHandle(file, change);
        }
      }
      if (change.size != UNCHANGED) {
        node.resized(change.size);
      }
    } finally {
      node.touch();
      nodes.unpin(link);
    }
  }

  /** Another file may have taken the name behind the mount. A call by path then looks again. */
  private void requireStillNamed(Call call, Link link) throws IOException {
    if (link.node.last().fileId() != 0
        && !link.node.isSameFile(fetch(fileSystem, call, link.path()))) {
      throw Errno.ESTALE.exception();
    }
  }

  private void applyByName(Link link, OpenFile through, Change change) throws IOException {
    String path = link.path();
    if (change.changesOwner()) {
      fileSystem.setOwner(path, change.uid, change.gid);
    }
    int permissions = change.permissionsFor(link.node.last());
    if (permissions != UNCHANGED) {
      fileSystem.setPermissions(path, permissions);
    }
    if (change.size != UNCHANGED && through != null) {
      through.handle.truncate(change.size);
    } else if (change.size != UNCHANGED) {
      fileSystem.truncate(path, change.size);
    }
    if (change.changesTimes()) {
      fileSystem.setTimes(path, change.accessed, change.modified);
    }
  }

  private static void applyByHandle(OpenFile file, Change change) throws IOException {
    if (change.changesOwner()) {
      file.handle.setOwner(change.uid, change.gid);
    }
    int permissions = change.permissionsFor(file.node.last());
    if (permissions != UNCHANGED) {
      file.handle.setPermissions(permissions);
    }
    if (change.size != UNCHANGED) {
      file.handle.truncate(change.size);
    }
    if (change.changesTimes()) {
      file.handle.setTimes(change.accessed, change.modified);
    }
  }

  private static boolean hasSetId(Attributes attributes) {
    return attributes.type() != FileType.DIRECTORY
        && withoutSetId(attributes) != attributes.permissions();
  }

  private static int withoutSetId(Attributes attributes) {
    int permissions = attributes.permissions();
    return permissions & ~((permissions & GROUP_EXECUTE) != 0 ? SET_UID | SET_GID : SET_UID);
  }

  void access(Call call) throws IOException {
    long number = call.getLong();
    int mask = call.getInt();
    nodes.with(
        call,
        number,
        path -> {
          fileSystem.checkAccess(path, mask);
          return null;
        });
  }

  void space(Call call) throws IOException {
    Space space = fileSystem.space();
    call.reply().put(space.total());
    call.put(space.free());
    call.put(space.available());
    call.put(space.files());
    call.put(space.freeFiles());
  }

  void getXattr(Call call) throws IOException {
    long number = call.getLong();
    String name = call.getName();
    // The kernel asks before it writes to a file, even a deleted one, and gives up on other errors.
    Link link = nodes.pinIfNamed(nodes.get(number));
    if (link == null) {
      throw Errno.ENODATA.exception();
    }
    try {
      call.subject = link.path();
      call.reply().put(fileSystem.getXattr(call.subject, name));
    } finally {
      nodes.unpin(link);
    }
  }

  void listXattrs(Call call) throws IOException {
    ByteArrayOutputStream list = new ByteArrayOutputStream();
    for (String name : nodes.with(call, call.getLong(), fileSystem::listXattrs)) {
      list.writeBytes(Names.encode(name));
      list.write(0);
    }
    call.reply().put(list.toByteArray());
  }

  void setXattr(Call call) throws IOException {
    long number = call.getLong();
    String name = call.getName();
    byte[] value = call.getBytes();
    int flags = call.getInt();
    nodes.with(
        call,
        number,
        path -> {
          // The kernel holds the inode's lock, so nothing comes between the check and the change.
          if ((flags & XATTR_CREATE) != 0 && hasXattr(path, name)) {
            throw Errno.EEXIST.exception();
          }
          if ((flags & XATTR_REPLACE) != 0 && !hasXattr(path, name)) {
            throw Errno.ENODATA.exception();
          }
          fileSystem.setXattr(path, name, value);
          return null;
        });
  }

  void removeXattr(Call call) throws IOException {
    long number = call.getLong();
    String name = call.getName();
    nodes.with(
        call,
        number,
        path -> {
          fileSystem.removeXattr(path, name);
          return null;
        });
  }

  private boolean hasXattr(String path, String name) throws IOException {
    try {
      fileSystem.getXattr(path, name);
      return true;
    } catch (IOException e) {
      if (Failures.is(e, Errno.ENODATA)) {
        return false;
      }
      throw e;
    }
  }
}
