package shunt;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.HexFormat;
import java.util.Random;
import org.junit.jupiter.api.Test;

class NamesTest {
  private static final byte[] TROUBLE =
      HexFormat.of().parseHex("41253f80bfc0c2e0eda0b2efbdf09f98f4ff");

  private static byte[] randomName(Random random) {
    byte[] name = new byte[1 + random.nextInt(8)];
    for (int i = 0; i < name.length; i++) {
      name[i] = TROUBLE[random.nextInt(TROUBLE.length)];
    }
    return name;
  }

  @Test
  void anyBytesSurviveTheRoundTrip() {
    Random random = new Random(1);
    for (int i = 0; i < 50_000; i++) {
      byte[] name = randomName(random);
      assertArrayEquals(name, Names.encode(Names.decode(name)));
    }
  }

  @Test
  void anyBytesSurviveAsALocalPath() {
    Random random = new Random(2);
    for (int i = 0; i < 2000; i++) {
      String name = (i % 2 == 0 ? "/" : "../") + Names.decode(randomName(random));
      assertEquals(name, Names.of(Names.toPath(name)));
    }
  }

  @Test
  void textIsDecodedAsText() {
    assertEquals("é😀", Names.decode("é😀".getBytes(UTF_8)));
    assertTrue(Names.isText("é😀"));
  }

  @Test
  void strayBytesAreEscaped() {
    String name = Names.decode(new byte[] {'a', (byte) 0xff, '\n'});
    assertFalse(Names.isText(name));
    assertEquals("a\\xff\\u000a", Names.printable(name));
  }

  @Test
  void aSurrogateThatStandsForNoByteIsRefused() {
    // U+DC2F would otherwise become a slash.
    assertThrows(IllegalArgumentException.class, () -> Names.encode("a" + (char) 0xDC2F));
  }
}
