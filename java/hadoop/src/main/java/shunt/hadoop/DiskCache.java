package shunt.hadoop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.nio.file.StandardOpenOption.CREATE;
import static java.nio.file.StandardOpenOption.CREATE_NEW;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.Closeable;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.nio.channels.FileChannel;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributes;
import java.nio.file.attribute.FileTime;
import java.nio.file.attribute.PosixFilePermissions;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashSet;
import java.util.HexFormat;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import java.util.zip.CRC32C;
import shunt.Caller;
import shunt.Names;

/**
 * Blocks on local disk, a file each, named after the block's key and ending in a checksum. So the
 * directory is its own index, and a crash at any point costs only the blocks being written. The
 * least recently used make way.
 */
final class DiskCache implements Closeable {
  private static final String SUBDIRECTORY = "shunt-blocks";
  private static final int NAME_BYTES = 20;
  private static final Pattern NAME = Pattern.compile("[0-9a-f]{" + 2 * NAME_BYTES + "}");
  private static final int DISK_BLOCK = 4096;

  /** What a name takes of the directory, which is seldom full. */
  private static final int NAME_ROOM = 128;

  /** A second try at a lock in one process would release the first. */
  private static final Set<Path> IN_USE = ConcurrentHashMap.newKeySet();

  private final Path directory;
  private final long capacity;
  private final FileChannel lock;
  private final Map<String, Long> sizes = new LinkedHashMap<>(16, 0.75f, true);
  private final Set<String> writing = new HashSet<>();
  private long used;
  private boolean closed;
  private volatile boolean warned;

  private DiskCache(Path directory, long capacity, FileChannel lock) {
    this.directory = directory;
    this.capacity = capacity;
    this.lock = lock;
  }

  static DiskCache open(Path parent, long capacity) throws IOException {
    Path directory = privateDirectory(parent);
    IOException busy =
        new IOException("the cache in " + Names.of(parent) + " is in use by another mount");
    if (!IN_USE.add(directory)) {
      throw busy;
    }
    FileChannel lock = null;
    try {
      lock = FileChannel.open(directory.resolve("lock"), CREATE, WRITE);
      if (lock.tryLock() == null) {
        throw busy;
      }
      DiskCache cache = new DiskCache(directory, capacity, lock);
      cache.scan();
      return cache;
    } catch (IOException | RuntimeException e) {
      try (FileChannel unused = lock) {
        throw e;
      } finally {
        IN_USE.remove(directory);
      }
    }
  }

  /** Whoever can enter it can read the store's files, and change what the mount shows. */
  private static Path privateDirectory(Path parent) throws IOException {
    if (!Files.isDirectory(parent)) {
      Files.createDirectories(parent);
    }
    Path directory = parent.toRealPath().resolve(SUBDIRECTORY);
    var ownerOnly = PosixFilePermissions.fromString("rwx------");
    Files.createDirectories(directory, PosixFilePermissions.asFileAttribute(ownerOnly));
    if (!Files.getAttribute(directory, "unix:uid", NOFOLLOW_LINKS).equals(Caller.mounter().uid())) {
      throw new IOException(Names.of(directory) + " belongs to another user");
    }
    return Files.setPosixFilePermissions(directory, ownerOnly);
  }

  private synchronized void scan() throws IOException {
    record Found(String name, long size, FileTime used) {}
    List<Found> blocks = new ArrayList<>();
    try (DirectoryStream<Path> files = Files.newDirectoryStream(directory)) {
      for (Path file : files) {
        String name = file.getFileName().toString();
        if (NAME.matcher(name).matches()) {
          BasicFileAttributes stat = Files.readAttributes(file, BasicFileAttributes.class);
          blocks.add(new Found(name, footprint(stat.size()), stat.lastModifiedTime()));
        }
      }
    }
    blocks.sort(Comparator.comparing(Found::used));
    for (Found block : blocks) {
      sizes.put(block.name, block.size);
      used += block.size;
    }
    makeRoom(0);
  }

  boolean has(String key) {
    String name = name(key);
    synchronized (this) {
      return sizes.containsKey(name);
    }
  }

  /** Whether one more block would push none out. */
  synchronized boolean hasRoom() {
    return used + footprint(Blocks.SIZE + Integer.BYTES) <= capacity;
  }

  /** Null if the block is not here, or is damaged. */
  byte[] get(String key, Supplier<byte[]> room) {
    String name = name(key);
    synchronized (this) {
      if (sizes.get(name) == null) {
        return null;
      }
    }
    Path file = directory.resolve(name);
    byte[] bytes = room.get();
    try (DataInputStream in = new DataInputStream(Files.newInputStream(file))) {
      in.readFully(bytes);
      if (in.readInt() == checksum(key, bytes)) {
        // The order of use outlives the mount.
        Files.setLastModifiedTime(file, FileTime.from(Instant.now()));
        return bytes;
      }
    } catch (IOException e) {
      StoreErrors.LOG.log(Level.DEBUG, "the block will be fetched again", e);
    }
    synchronized (this) {
      Long size = sizes.remove(name);
      if (size != null) {
        delete(name, size);
      }
    }
    return null;
  }

  /** Returns whether the block was stored. A cache that fails costs only time. */
  boolean put(String key, byte[] bytes) {
    String name = name(key);
    long size = footprint((long) bytes.length + Integer.BYTES);
    synchronized (this) {
      if (closed || sizes.containsKey(name) || writing.contains(name) || !makeRoom(size)) {
        return false;
      }
      writing.add(name);
      used += size;
    }
    boolean stored = write(name, key, bytes);
    synchronized (this) {
      writing.remove(name);
      if (stored) {
        sizes.put(name, size);
      } else {
        delete(name, size);
      }
    }
    return stored;
  }

  private boolean write(String name, String key, byte[] bytes) {
    try (DataOutputStream out =
        new DataOutputStream(Files.newOutputStream(directory.resolve(name), CREATE_NEW))) {
      out.write(bytes);
      out.writeInt(checksum(key, bytes));
      return true;
    } catch (IOException e) {
      warn(e);
      return false;
    }
  }

  private boolean makeRoom(long size) {
    for (Iterator<Map.Entry<String, Long>> oldest = sizes.entrySet().iterator();
        used + size > capacity && oldest.hasNext(); ) {
      Map.Entry<String, Long> block = oldest.next();
      delete(block.getKey(), block.getValue());
      oldest.remove();
    }
    return used + size <= capacity;
  }

  private void delete(String name, long size) {
    used -= size;
    try {
      Files.deleteIfExists(directory.resolve(name));
    } catch (IOException e) {
      warn(e);
    }
  }

  private void warn(IOException failure) {
    if (!warned) {
      warned = true;
      StoreErrors.LOG.log(
          Level.WARNING,
          Names.printable("cannot write to the cache in " + Names.of(directory) + ": " + failure));
    }
  }

  private static long footprint(long size) {
    return (size + DISK_BLOCK - 1) / DISK_BLOCK * DISK_BLOCK + NAME_ROOM;
  }

  private static int checksum(String key, byte[] bytes) {
    CRC32C sum = new CRC32C();
    sum.update(key.getBytes(UTF_8));
    sum.update(bytes);
    return (int) sum.getValue();
  }

  private static String name(String key) {
    try {
      byte[] digest = MessageDigest.getInstance("SHA-256").digest(key.getBytes(UTF_8));
      return HexFormat.of().formatHex(digest, 0, NAME_BYTES);
    } catch (NoSuchAlgorithmException e) {
      throw new LinkageError("every JVM has SHA-256", e);
    }
  }

  @Override
  public synchronized void close() throws IOException {
    if (!closed) {
      closed = true;
      sizes.clear();
      try {
        lock.close();
      } finally {
        IN_USE.remove(directory);
      }
    }
  }
}
