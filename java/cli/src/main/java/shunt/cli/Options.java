package shunt.cli;

import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.function.Predicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import shunt.MountOptions;
import shunt.Names;

/** The {@code -o} list. A source takes its own out; the mount takes the rest, or refuses them. */
final class Options {
  private static final Pattern SIZE = Pattern.compile("([0-9]{1,18})(?:([kmgt])i?)?b?");

  private final List<String> rest;

  Options(List<String> options) {
    rest = new ArrayList<>(options);
  }

  boolean takeFlag(String name) {
    return rest.removeIf(name::equals);
  }

  Optional<String> takeText(String name) {
    String text = take(name::equals).get(name);
    if (text != null && text.isEmpty()) {
      throw new IllegalArgumentException(name + "= needs a value");
    }
    return Optional.ofNullable(text);
  }

  /** The shell expands no tilde within a list. */
  Optional<Path> takePath(String name) {
    return takeText(name)
        .map(
            text ->
                text.equals("~") || text.startsWith("~/")
                    ? System.getProperty("user.home") + text.substring(1)
                    : text)
        .map(Names::toPath);
  }

  OptionalLong takeSize(String name) {
    String text = take(name::equals).get(name);
    if (text == null) {
      return OptionalLong.empty();
    }
    Matcher size = SIZE.matcher(text.toLowerCase(Locale.ROOT));
    if (!size.matches()) {
      throw new IllegalArgumentException(name + "=" + text + " is not a size such as 512M");
    }
    int shift = size.group(2) == null ? 0 : 10 * (1 + "kmgt".indexOf(size.group(2)));
    return OptionalLong.of(
        Math.min(Long.parseLong(size.group(1)), Long.MAX_VALUE >> shift) << shift);
  }

  Map<String, String> takeClientSettings() {
    return take(name -> name.contains("."));
  }

  MountOptions over(MountOptions defaults) {
    return defaults.with(String.join(",", rest));
  }

  private Map<String, String> take(Predicate<String> wanted) {
    Map<String, String> taken = new LinkedHashMap<>();
    for (var options = rest.iterator(); options.hasNext(); ) {
      String[] parts = options.next().split("=", 2);
      if (parts.length == 2 && wanted.test(parts[0])) {
        taken.put(parts[0], parts[1]);
        options.remove();
      }
    }
    return taken;
  }
}
