package shunt.nio;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.nio.file.StandardOpenOption.APPEND;
import static java.nio.file.StandardOpenOption.CREATE_NEW;
import static java.nio.file.StandardOpenOption.READ;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.IOException;
import java.net.URI;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.OpenOption;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.attribute.FileAttribute;
import java.nio.file.attribute.FileTime;
import java.nio.file.attribute.PosixFilePermissions;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.HashSet;
import java.util.HexFormat;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.Set;
import shunt.Attributes;
import shunt.Buffer;
import shunt.Caller;
import shunt.Errno;
import shunt.FileType;
import shunt.Handle;
import shunt.Names;
import shunt.OpenFlags;

/** The default file system, whose names are bytes and whose open files behave as POSIX says. */
final class LocalFiles extends NioFileSystem {
  private static final String STAT =
      "unix:mode,ino,dev,rdev,nlink,uid,gid,size,lastAccessTime,lastModifiedTime,ctime";
  private static final int SET_GID = 02000;

  /** Until it has its owner and mode, a new file is nobody else's business. */
  private static final FileAttribute<?> PRIVATE =
      PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rwx------"));

  /** The second channel is null unless the file was opened with O_APPEND. */
  private record OpenChannel(
      FileChannel channel, FileChannel appender, Optional<Attributes> openedAttributes)
      implements Handle {
    @Override
    public OptionalLong sizeIfKnown() throws IOException {
      return OptionalLong.of(channel.size());
    }

    @Override
    public void read(Buffer into, long offset) throws IOException {
      into.readFrom(channel, offset);
    }

    @Override
    public void write(Buffer data, long offset) throws IOException {
      data.writeTo(channel, offset);
    }

    @Override
    public void append(Buffer data, long knownEnd) throws IOException {
      if (appender == null) {
        data.writeTo(channel, channel.size());
      } else {
        data.writeTo(appender);
      }
    }

    @Override
    public void truncate(long size) throws IOException {
      Channels.resize(channel, size);
    }

    @Override
    public void allocate(long offset, long length, boolean keepSize) throws IOException {
      Channels.allocate(channel, offset + length, keepSize);
    }

    @Override
    public void sync(boolean dataOnly) throws IOException {
      channel.force(!dataOnly);
    }

    @Override
    public void close() throws IOException {
      try (appender) {
        channel.close();
      }
    }
  }

  private final Caller mounter = Caller.mounter();
  private final long rootDevice;

  LocalFiles(Path root) throws IOException {
    super(root);
    rootDevice = (Long) Files.getAttribute(root, "unix:dev");
  }

  @Override
  Path resolve(String path) {
    return root.resolve(Names.toPath(path.substring(1)));
  }

  @Override
  String text(Path path) {
    return Names.of(path);
  }

  @Override
  Attributes stat(Path file) throws IOException {
    Map<String, Object> stat = Files.readAttributes(file, STAT, NOFOLLOW_LINKS);
    int mode = (Integer) stat.get("mode");
    long size = (Long) stat.get("size");
    return new Attributes(
        FileType.ofMode(mode),
        mode & 07777,
        size,
        (Integer) stat.get("uid"),
        (Integer) stat.get("gid"),
        (Integer) stat.get("nlink"),
        size,
        (Long) stat.get("rdev"),
        ((FileTime) stat.get("lastAccessTime")).toInstant(),
        ((FileTime) stat.get("lastModifiedTime")).toInstant(),
        ((FileTime) stat.get("ctime")).toInstant(),
        idOf(stat));
  }

  @Override
  public Handle open(String path, OpenFlags flags) throws IOException {
    Path file = resolve(path);
    return handle(file, FileChannel.open(file, options(flags)), flags, false);
  }

  @Override
  public Handle create(String path, int permissions, OpenFlags flags) throws IOException {
    Path file = resolve(path);
    Set<OpenOption> options = options(flags);
    options.addAll(Set.of(CREATE_NEW, WRITE));
    Handle handle = handle(file, FileChannel.open(file, options, PRIVATE), flags, true);
    try {
      giveToCaller(file);
      Files.setAttribute(file, "unix:mode", permissions);
      return handle;
    } catch (IOException | RuntimeException e) {
      try (handle) {
        throw e;
      }
    }
  }

  private static Set<OpenOption> options(OpenFlags flags) {
    Set<OpenOption> options = new HashSet<>(Set.of(NOFOLLOW_LINKS));
    if (flags.reads()) {
      options.add(READ);
    }
    if (flags.writes()) {
      options.add(WRITE);
    }
    return options;
  }

  private Handle handle(Path file, FileChannel channel, OpenFlags flags, boolean isNew)
      throws IOException {
    FileChannel appender = null;
    try {
      if (flags.writes() && flags.appends()) {
        // Only the kernel's O_APPEND is atomic against writers behind the mount.
        appender = FileChannel.open(file, APPEND, NOFOLLOW_LINKS);
      }
      return new OpenChannel(
          channel, appender, isNew ? Optional.empty() : Optional.of(statOpened(file, channel)));
    } catch (IOException | RuntimeException e) {
      try (channel;
          FileChannel second = appender) {
        throw e;
      }
    }
  }

  /**
   * Java has no fstat. By now the name may mean another file, even one with the inode number that
   * the kernel expects, so the sizes must agree too.
   */
  private Attributes statOpened(Path file, FileChannel channel) throws IOException {
    long before = channel.size();
    try {
      Attributes named = stat(file);
      if (named.size() == before || isBetween(before, named.size(), channel.size())) {
        return named;
      }
    } catch (NoSuchFileException gone) {
      // The kernel finds that out when it looks again.
    }
    throw Errno.ESTALE.exception();
  }

  private static boolean isBetween(long one, long middle, long other) {
    return Math.min(one, other) <= middle && middle <= Math.max(one, other);
  }

  /** Other file systems may be mounted below the root, and have the same inode numbers. */
  private long idOf(Map<String, Object> stat) {
    return (Long) stat.get("ino") ^ Long.reverse((Long) stat.get("dev") ^ rootDevice);
  }

  @Override
  public void createDirectory(String path, int permissions) throws IOException {
    Path directory = Files.createDirectory(resolve(path), PRIVATE);
    giveToCaller(directory);
    Files.setAttribute(
        directory, "unix:mode", permissions | (stat(directory).permissions() & SET_GID));
  }

  @Override
  public void createSymlink(String path, String target) throws IOException {
    giveToCaller(Files.createSymbolicLink(resolve(path), withSpareSlashes(target)));
  }

  /** The JDK drops a doubled or final slash from a path, but for one that ends a URI, escaped. */
  private static Path withSpareSlashes(String target) {
    Path path = Path.of(target.startsWith("/") ? "/" : "");
    String[] names = target.split("/", -1);
    for (int i = 0; i < names.length; i++) {
      if (!names[i].isEmpty()) {
        String name = names[i] + (i + 1 < names.length && names[i + 1].isEmpty() ? "/" : "");
        String escaped = HexFormat.of().withPrefix("%").formatHex(Names.encode(name));
        path = path.resolve(Path.of(URI.create("file:///" + escaped)).getFileName());
      }
    }
    return path;
  }

  private void giveToCaller(Path file) throws IOException {
    Caller caller = Caller.current();
    if (mounter.uid() == 0 && (caller.uid() != 0 || caller.gid() != mounter.gid())) {
      boolean inheritsGroup = (stat(file.getParent()).permissions() & SET_GID) != 0;
      chown(file, caller.uid(), inheritsGroup ? -1 : caller.gid());
    }
  }

  @Override
  public void createLink(String path, String existing) throws IOException {
    Files.createLink(resolve(path), resolve(existing));
  }

  @Override
  public void delete(String path) throws IOException {
    Files.delete(resolve(path));
  }

  @Override
  public void rename(String from, String to, boolean replace) throws IOException {
    if (replace) {
      Files.move(resolve(from), resolve(to), StandardCopyOption.ATOMIC_MOVE);
    } else {
      Files.move(resolve(from), resolve(to));
    }
  }

  @Override
  public void setPermissions(String path, int permissions) throws IOException {
    Files.setAttribute(resolve(path), "unix:mode", permissions);
  }

  @Override
  public void setOwner(String path, int uid, int gid) throws IOException {
    chown(resolve(path), uid, gid);
  }

  @Override
  public void setTimes(String path, Optional<Instant> accessed, Optional<Instant> modified)
      throws IOException {
    super.setTimes(path, settable(accessed), settable(modified));
  }

  /** The JDK counts nanoseconds in a long, and turns a fraction before 1970 into 1970 itself. */
  private static Optional<Instant> settable(Optional<Instant> time) throws IOException {
    if (time.isPresent()
        && Math.abs(time.get().getEpochSecond()) >= Long.MAX_VALUE / 1_000_000_000) {
      throw Errno.EINVAL.exception();
    }
    return time.map(at -> at.isBefore(Instant.EPOCH) ? at.truncatedTo(ChronoUnit.SECONDS) : at);
  }

  private static void chown(Path file, int uid, int gid) throws IOException {
    if (gid != -1) {
      Files.setAttribute(file, "unix:gid", gid, NOFOLLOW_LINKS);
    }
    if (uid != -1) {
      Files.setAttribute(file, "unix:uid", uid, NOFOLLOW_LINKS);
    }
  }

  @Override
  public void syncDirectory(String path) throws IOException {
    try (FileChannel directory = FileChannel.open(resolve(path))) {
      directory.force(true);
    }
  }
}
