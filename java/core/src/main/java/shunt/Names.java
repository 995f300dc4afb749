package shunt;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CharsetDecoder;
import java.nio.charset.CoderResult;
import java.nio.file.Path;
import java.util.HexFormat;

/**
 * Converts between Linux's file names, which are bytes, and strings, losing nothing.
 *
 * <p>Valid UTF-8 becomes the text it spells, whatever the locale. Any other byte {@code b} becomes
 * the unpaired surrogate {@code U+DC00 + b}, as in Python's {@code os.fsdecode}.
 */
public final class Names {
  private static final char ESCAPE = 0xDC00;
  private static final char REPLACEMENT = 0xFFFD;

  private Names() {}

  /** The string for a name's bytes. Different bytes give different strings. */
  public static String decode(byte[] bytes) {
    String text = new String(bytes, UTF_8);
    if (text.indexOf(REPLACEMENT) < 0) {
      return text;
    }
    CharsetDecoder decoder = UTF_8.newDecoder();
    ByteBuffer in = ByteBuffer.wrap(bytes);
    CharBuffer out = CharBuffer.allocate(bytes.length);
    for (CoderResult result; (result = decoder.decode(in, out, true)).isError(); ) {
      for (int i = 0; i < result.length(); i++) {
        out.put((char) (ESCAPE + Byte.toUnsignedInt(in.get())));
      }
    }
    return out.flip().toString();
  }

  /**
   * The bytes that {@link #decode} made this string from.
   *
   * @throws IllegalArgumentException if it has an unpaired surrogate that stands for no byte
   */
  public static byte[] encode(String name) {
    if (isText(name)) {
      return name.getBytes(UTF_8);
    }
    ByteArrayOutputStream out = new ByteArrayOutputStream();
    for (int point : name.codePoints().toArray()) {
      if (!isSurrogate(point)) {
        out.writeBytes(Character.toString(point).getBytes(UTF_8));
      } else if (isEscape(point)) {
        out.write(point - ESCAPE);
      } else {
        throw new IllegalArgumentException("unpaired surrogate in " + printable(name));
      }
    }
    return out.toByteArray();
  }

  /**
   * The string for a path of the default file system. Unlike {@link Path#toString} it does not
   * depend on the locale, and loses nothing.
   */
  public static String of(Path local) {
    String text = local.toString();
    if (isPlain(text)) {
      return text;
    }
    // A URI is the only view of a path's bytes that the JDK offers.
    String escaped = local.getFileSystem().getPath("/").resolve(local).toUri().getRawPath();
    int end =
        escaped.endsWith("/") && !text.endsWith("/") ? escaped.length() - 1 : escaped.length();
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    for (int i = local.isAbsolute() ? 0 : 1; i < end; i += escaped.charAt(i) == '%' ? 3 : 1) {
      bytes.write(
          escaped.charAt(i) == '%'
              ? HexFormat.fromHexDigits(escaped, i + 1, i + 3)
              : escaped.charAt(i));
    }
    return decode(bytes.toByteArray());
  }

  /** The path of the default file system that {@link #of} turns into this string. */
  public static Path toPath(String name) {
    if (isPlain(name)) {
      return Path.of(name);
    }
    Path path = Path.of(name.startsWith("/") ? "/" : "");
    for (String part : name.split("/", -1)) {
      if (!part.isEmpty()) {
        String escaped = HexFormat.of().withPrefix("%").formatHex(encode(part));
        path = path.resolve(Path.of(URI.create("file:///" + escaped)).getFileName());
      }
    }
    return path;
  }

  /**
   * Whether every locale agrees on the bytes. The JDK shows what it cannot decode as '?' or U+FFFD.
   */
  private static boolean isPlain(String text) {
    for (int i = 0; i < text.length(); i++) {
      if (text.charAt(i) >= 0x80 || text.charAt(i) == '?') {
        return false;
      }
    }
    return true;
  }

  /** Whether the name is valid Unicode, so that a store with text names can hold it. */
  public static boolean isText(String name) {
    for (int i = 0; i < name.length(); ) {
      int point = name.codePointAt(i);
      if (isSurrogate(point)) {
        return false;
      }
      i += Character.charCount(point);
    }
    return true;
  }

  /** The name as one line of text, for logs: stray bytes and control characters are escaped. */
  public static String printable(String name) {
    StringBuilder out = new StringBuilder();
    for (int point : name.codePoints().toArray()) {
      if (isEscape(point)) {
        out.append(String.format("\\x%02x", point - ESCAPE));
      } else if (isSurrogate(point) || Character.isISOControl(point)) {
        out.append(String.format("\\u%04x", point));
      } else {
        out.appendCodePoint(point);
      }
    }
    return out.toString();
  }

  private static boolean isSurrogate(int point) {
    return point >= Character.MIN_SURROGATE && point <= Character.MAX_SURROGATE;
  }

  private static boolean isEscape(int point) {
    return point >= ESCAPE + 0x80 && point <= ESCAPE + 0xFF;
  }
}
