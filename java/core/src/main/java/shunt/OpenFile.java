package shunt;

import java.io.IOException;

/** A reference to a handle, which is closed with its last reference. */
final class OpenFile implements AutoCloseable {
  final Node node;
  final Handle handle;
  final OpenFlags flags;

  // Guarded by the node.
  int references = 1;
  OpenFile earlier;

  private OpenFile(Node node, Handle handle, OpenFlags flags) {
    this.node = node;
    this.handle = handle;
    this.flags = flags;
  }

  static OpenFile register(Node node, Handle handle, OpenFlags flags) {
    OpenFile file = new OpenFile(node, handle, flags);
    node.opened(file);
    return file;
  }

  @Override
  public void close() throws IOException {
    if (node.giveBack(this)) {
      handle.close();
    }
  }
}
