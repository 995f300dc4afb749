package shunt;

import java.io.IOException;
import shunt.Nodes.Link;

/** The operations that find, make, move and remove names. */
final class NameCalls {
  static final int NAME_MAX = 255;
  private static final int RENAME_NOREPLACE = 1;
  private static final int RENAME_EXCHANGE = 2;

  private final PathFileSystem fileSystem;
  private final Nodes nodes;
  private final ReplacedFiles replaced;

  NameCalls(PathFileSystem fileSystem, Nodes nodes, ReplacedFiles replaced) {
    this.fileSystem = fileSystem;
    this.nodes = nodes;
    this.replaced = replaced;
  }

  void lookup(Call call) throws IOException {
    long parent = call.getLong();
    byte[] bytes = call.getBytes();
    // Every new name is looked up first, so this one check covers all operations.
    if (bytes.length > NAME_MAX) {
      throw Errno.ENAMETOOLONG.exception();
    }
    String name = Names.decode(bytes);
    Link directory = nodes.pin(parent);
    Link known = nodes.pinChild(directory, name);
    try {
      Attributes found = AttributeCalls.fetch(fileSystem, call, directory.resolve(name));
      call.reply().put(nodes.enter(directory, name, found), found);
    } catch (IOException e) {
      if (Failures.is(e, Errno.ENOENT)) {
        nodes.missing(directory, name);
      }
      throw e;
    } finally {
      nodes.unpin(known);
      nodes.unpin(directory);
    }
  }

  void forget(Call call) {
    long number = call.getLong();
    if (nodes.forget(number, call.getLong())) {
      replaced.forgotten(number);
    }
  }

  void readLink(Call call) throws IOException {
    String target = nodes.with(call, call.getLong(), fileSystem::readSymlink);
    call.reply().put(Names.encode(target));
  }

  void make(Call call) throws IOException {
    Link directory = nodes.pin(call.getLong());
    try {
      String name = call.getName();
      int mode = call.getInt();
      long device = call.getLong();
      String target = call.getName();
      String path = call.about(directory.resolve(name));
      FileType type = FileType.ofMode(mode);
      int permissions = mode & 07777;
      switch (type) {
        case DIRECTORY -> fileSystem.createDirectory(path, permissions);
        case SYMLINK -> fileSystem.createSymlink(path, target);
        case FILE -> {
          try (Handle handle = fileSystem.create(path, permissions, OpenFlags.WRITE)) {
            handle.flush();
          }
        }
        default -> fileSystem.createSpecial(path, type, permissions, device);
      }
      Attributes made = AttributeCalls.fetch(fileSystem, call, path);
      call.reply().put(nodes.enterNew(directory, name, made), made);
    } finally {
      directory.node.touch();
      nodes.unpin(directory);
    }
  }

  void link(Call call) throws IOException {
    Link[] pinned = nodes.pinBoth(call.getLong(), call.getLong());
    Link existing = pinned[0];
    Link directory = pinned[1];
    try {
      String name = call.getName();
      String path = call.about(directory.resolve(name));
      fileSystem.createLink(path, existing.path());
      Attributes linked = AttributeCalls.fetch(fileSystem, call, path);
      call.reply().put(nodes.enter(directory, name, existing.node, linked), linked);
    } finally {
      existing.node.touch();
      directory.node.touch();
      nodes.unpin(existing);
      nodes.unpin(directory);
    }
  }

  void remove(Call call, boolean isDirectory) throws IOException {
    Link directory = nodes.pin(call.getLong());
    Link victim = null;
    try {
      String name = call.getName();
      victim = nodes.claim(directory, name);
      String path = call.about(directory.resolve(name));
      if (isDirectory) {
        fileSystem.deleteDirectory(path);
      } else {
        fileSystem.delete(path);
      }
      nodes.deleted(victim);
    } finally {
      directory.node.touch();
      nodes.release(victim);
      nodes.unpin(directory);
    }
  }

  void rename(Call call) throws IOException {
    Link[] pinned = nodes.pinBoth(call.getLong(), call.getLong());
    Link source = null;
    Link target = null;
    try {
      String fromName = call.getName();
      String toName = call.getName();
      int flags = call.getInt();
      source = nodes.claim(pinned[0], fromName);
      target = nodes.claim(pinned[1], toName);
      String from = call.about(pinned[0].resolve(fromName));
      String to = pinned[1].resolve(toName);
      switch (flags) {
        case 0, RENAME_NOREPLACE -> {
          replaced.hold(target);
          fileSystem.rename(from, to, flags == 0);
          nodes.deleted(target);
        }
        case RENAME_EXCHANGE -> {
          fileSystem.exchange(from, to);
          nodes.moved(target, pinned[0], fromName);
        }
        default -> throw Errno.EINVAL.exception();
      }
      nodes.moved(source, pinned[1], toName);
    } finally {
      nodes.release(source);
      nodes.release(target);
      for (Link directory : pinned) {
        directory.node.touch();
        nodes.unpin(directory);
      }
    }
  }
}
