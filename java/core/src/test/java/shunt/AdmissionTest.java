package shunt;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import shunt.MountOptions.Cache;
import shunt.Nodes.Link;

/** Answers that cross an open, in orders that a mount gives only by chance. */
class AdmissionTest {
  private final List<Long> invalidated = new ArrayList<>();
  private final Admission admission = new Admission(Cache.AUTO, invalidated::add);
  private final Nodes nodes = new Nodes();
  private Link root;

  @BeforeEach
  void pinRoot() throws IOException {
    root = nodes.pin(Nodes.ROOT);
  }

  private Node lookUp(int size) {
    return nodes.enter(root, "f", Attributes.file(size));
  }

  private OpenFile open(Node node, int size) throws IOException {
    return admission.admit(node, Handle.of(new byte[size]), OpenFlags.READ, false);
  }

  @Test
  void aKernelThatWasToldTwoSizesForgetsThemOnce() throws IOException {
    open(lookUp(1), 1).close();
    assertEquals(List.of(), invalidated);
    Node node = lookUp(2);
    open(node, 2);
    open(node, 2);
    assertEquals(List.of(node.number), invalidated);
  }

  @Test
  void anOlderListingDoesNotResizeAnOpenFile() throws IOException {
    long listedAt = System.nanoTime();
    open(lookUp(2), 2);
    assertNull(nodes.enterListed(root, "f", Attributes.file(1), listedAt));
  }
}
