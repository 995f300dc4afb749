package shunt;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.IOException;
import java.util.stream.IntStream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import shunt.Nodes.Link;

class NodesTest {
  private static final Attributes FILE = Attributes.file(0);

  private final Nodes nodes = new Nodes();
  private Link root;

  @BeforeEach
  void pinRoot() throws IOException {
    root = nodes.pin(Nodes.ROOT);
  }

  private String pathOf(Node node) throws IOException {
    Link link = nodes.pin(node.number);
    nodes.unpin(link);
    return link.path();
  }

  @Test
  void movingADirectoryMovesAllBelowIt() throws IOException {
    Link outer = nodes.pin(nodes.enter(root, "a", Attributes.directory()).number);
    Link inner = nodes.pin(nodes.enter(outer, "b", Attributes.directory()).number);
    Node file = nodes.enter(inner, "f", FILE);
    assertEquals("/a/b/f", pathOf(file));
    nodes.moved(outer, root, "z");
    assertEquals("/z/b/f", pathOf(file));
  }

  @Test
  void hardLinksShareANodeThatOutlivesEitherName() throws IOException {
    Node file = nodes.enter(root, "a", FILE.withLinks(2, 7));
    assertSame(file, nodes.enter(root, "b", FILE.withLinks(2, 7)));
    nodes.deleted(nodes.claim(root, "b"));
    assertEquals("/a", pathOf(file));
  }

  @Test
  void aNumberIsNotReusedWhileTheKernelHasIt() {
    Node old = nodes.enter(root, "a", FILE.withLinks(1, 7));
    nodes.deleted(nodes.claim(root, "a"));
    assertNotEquals(old.number, nodes.enterNew(root, "a", FILE.withLinks(1, 7)).number);
    assertThrows(ErrnoException.class, () -> pathOf(old));
  }

  @Test
  void aNameGetsItsNumberBackAfterItWasForgotten() {
    long[] numbers =
        IntStream.range(0, 1000).mapToLong(i -> nodes.enter(root, "f" + i, FILE).number).toArray();
    for (long number : numbers) {
      nodes.forget(number, 1);
      assertThrows(ErrnoException.class, () -> nodes.get(number));
    }
    assertArrayEquals(
        numbers,
        IntStream.range(0, 1000).mapToLong(i -> nodes.enter(root, "f" + i, FILE).number).toArray());
  }

  @Test
  void aNodeLivesUntilEveryLookupIsForgotten() throws IOException {
    Node file = nodes.enter(root, "a", FILE);
    nodes.enter(root, "a", FILE);
    nodes.forget(file.number, 1);
    assertEquals("/a", pathOf(file));
  }
}
