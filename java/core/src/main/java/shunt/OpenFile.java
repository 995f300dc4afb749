package shunt;

import java.io.IOException;

/** A reference to a handle, which is closed with its last reference. */
final class OpenFile implements AutoCloseable {
  final Node node;
  final Handle handle;
  final OpenFlags flags;

  /** Guarded by the node. */
  int references = 1;

  OpenFile(Node node, Handle handle, OpenFlags flags) {
    this.node = node;
    this.handle = handle;
    this.flags = flags;
  }

  @Override
  public void close() throws IOException {
    if (node.giveBack(this)) {
      handle.close();
    }
  }
}
