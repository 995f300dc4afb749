package ru.serce.jnrfuse;

import java.util.ArrayList;
import java.util.List;
import java.util.OptionalInt;
import java.util.Set;
import shunt.Handle.Caching;
import shunt.MountOptions;

/**
 * libfuse's command line. What it does not know goes to Shunt, which takes it or refuses it by
 * name.
 */
final class Arguments {
  /** These tune what Shunt negotiates by itself, or ask for what is always so. */
  private static final Set<String> NEEDLESS =
      Set.of(
          "async_read",
          "atomic_o_trunc",
          "auto_unmount",
          "big_writes",
          "congestion_threshold",
          "intr",
          "large_read",
          "max_background",
          "max_read",
          "max_readahead",
          "max_write",
          "noauto_cache",
          "no_remote_flock",
          "no_remote_lock",
          "no_remote_posix_lock",
          "nonempty",
          "readdir_ino",
          "subtype");

  boolean debug;
  boolean defaultPermissions;
  boolean hardRemove;
  boolean useIno;
  Caching caching = Caching.DROP;
  OptionalInt uid = OptionalInt.empty();
  OptionalInt gid = OptionalInt.empty();
  OptionalInt umask = OptionalInt.empty();

  private final List<String> forShunt = new ArrayList<>();

  Arguments(String name, boolean debug, String[] arguments) {
    this.debug = debug;
    // libfuse does not remember missing names unless it is told to.
    forShunt.addAll(List.of("fsname=" + name.replaceAll("[,\\\\]", "_"), "negative_timeout=0"));
    for (var rest = List.of(arguments).iterator(); rest.hasNext(); ) {
      String argument = rest.next();
      switch (argument) {
        case "-f" -> {}
        case "-d" -> option("debug");
        case "-r" -> option("ro");
        case "-s" -> option("workers=1");
        default -> {
          if (!argument.startsWith("-o") || (argument.equals("-o") && !rest.hasNext())) {
            throw new IllegalArgumentException("unsupported argument " + argument);
          }
          List.of((argument.equals("-o") ? rest.next() : argument.substring(2)).split(",", -1))
              .forEach(this::option);
        }
      }
    }
  }

  private void option(String option) {
    String name = option.replaceFirst("=.*", "");
    String value = option.substring(Math.min(option.length(), name.length() + 1));
    switch (name) {
      case "debug" -> debug = true;
      case "default_permissions" -> defaultPermissions = true;
      case "hard_remove" -> hardRemove = true;
      case "use_ino" -> useIno = true;
      case "kernel_cache" -> caching = Caching.KEEP;
      case "auto_cache" -> caching = Caching.DEFAULT;
      case "uid" -> uid = OptionalInt.of(Integer.parseUnsignedInt(value));
      case "gid" -> gid = OptionalInt.of(Integer.parseUnsignedInt(value));
      case "umask" -> umask = OptionalInt.of(Integer.parseInt(value, 8));
      default -> {
        if (!NEEDLESS.contains(name)) {
          forShunt.add(option);
        }
      }
    }
  }

  MountOptions options() {
    return MountOptions.parse(String.join(",", forShunt));
  }
}
