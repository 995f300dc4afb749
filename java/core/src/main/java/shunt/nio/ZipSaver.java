package shunt.nio;

import static java.nio.file.StandardCopyOption.ATOMIC_MOVE;
import static java.nio.file.StandardCopyOption.COPY_ATTRIBUTES;

import java.io.IOException;
import java.io.InputStream;
import java.nio.channels.FileChannel;
import java.nio.channels.SeekableByteChannel;
import java.nio.file.FileSystem;
import java.nio.file.FileSystemException;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFileAttributeView;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.NavigableSet;
import java.util.Objects;
import java.util.Optional;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.ConcurrentSkipListSet;
import java.util.stream.Stream;
import shunt.Attributes;

/**
 * Writes a zip file system's changes into its archive, which zipfs does only when it is closed.
 *
 * <p>A second zipfs takes the changed entries and writes a new archive, which then replaces the old
 * one in one step. The first goes on reading the old one, through the channel that it has open.
 */
final class ZipSaver implements Saver {
  static final String STAND_IN = "archive.zip";
  static final Map<String, Object> WITH_PERMISSIONS =
      Map.of("enablePosixFileAttributes", true, "defaultPermissions", "rwxr-xr-x");

  private final Path archive;

  /** Whether only mounts change the file system, so that its CRCs are right or missing. */
  private final boolean exclusive;

  /** Read when first needed. */
  private ZipExtras extras;

  /** Sorted, so that a directory comes before its entries. */
  private final NavigableSet<Path> changed = new ConcurrentSkipListSet<>();

  /** The attributes given to {@linkplain ZipDirectories#isFragile fragile} directories. */
  private final NavigableMap<Path, Attributes> held = new ConcurrentSkipListMap<>();

  ZipSaver(Path archive, boolean exclusive) {
    this.archive = archive;
    this.exclusive = exclusive;
  }

  /** The saver that suits a file system which someone else has opened. */
  static Saver behind(FileSystem files) throws IOException {
    if (!files.provider().getScheme().equals("jar") || files.isReadOnly()) {
      return NONE;
    }
    // An archive within another archive, or in memory, is not ours to make durable.
    return files.getPath("/").toUri().toString().startsWith("jar:file:")
        ? new ZipSaver(Path.of(files.toString()).toRealPath(), false)
        : NONE;
  }

  @Override
  public void changed(Path path) {
    changed.add(path);
  }

  @Override
  public synchronized void whileNotSaving(Change change) throws IOException {
    change.run();
  }

  @Override
  public void removing(Path file) throws IOException {
    extras().links.remove(file.toString());
    if (exclusive) {
      ZipEntries.freeScratch(file);
    }
  }

  @Override
  public void removedDirectory(Path directory) {
    Saver.super.removedDirectory(directory);
    held.remove(directory);
  }

  @Override
  public void moved(Path from, Path to) throws IOException {
    Saver.super.moved(from, to);
    held.remove(from);
    held.remove(to);
    if (extras().links.remove(from.toString())) {
      extras().links.add(to.toString());
    }
  }

  @Override
  public boolean hold(Path directory, Attributes attributes) {
    // Someone else's zipfs would write over them when it is closed.
    if (exclusive) {
      held.put(directory, attributes);
    }
    return exclusive;
  }

  @Override
  public Optional<Attributes> held(Path path) {
    return Optional.ofNullable(held.get(path));
  }

  /** Hands the held attributes to zipfs, which is then good only for closing. */
  synchronized void releaseHeld() throws IOException {
    for (Path directory : held.descendingKeySet()) {
      copyAttributes(directory, directory);
    }
    held.clear();
  }

  @Override
  public void verify(Path tree) throws IOException {
    if (exclusive) {
      ZipEntries.verify(tree);
    }
  }

  @Override
  public SeekableByteChannel read(Path file) throws IOException {
    return exclusive ? ZipEntries.read(file) : Saver.super.read(file);
  }

  private synchronized ZipExtras extras() throws IOException {
    if (extras == null) {
      extras = new ZipExtras(archive);
    }
    return extras;
  }

  /** Why a save would fail, or harm the archive. */
  Optional<String> obstacle() {
    try {
      Path trial = Files.createTempFile(archive.getParent(), ".shunt-", null);
      try {
        inheritOwner(trial);
      } finally {
        Files.delete(trial);
      }
      return extras().canRestore()
          ? Optional.empty()
          : Optional.of(ZipExtras.NO_LAUNCHER_WITH_ZIP64);
    } catch (IOException e) {
      return Optional.of(e.getMessage());
    }
  }

  private void inheritOwner(Path next) throws IOException {
    for (String id : List.of("unix:gid", "unix:uid")) {
      Object wanted = Files.getAttribute(archive, id);
      try {
        if (!wanted.equals(Files.getAttribute(next, id))) {
          Files.setAttribute(next, id, wanted);
        }
      } catch (FileSystemException e) {
        throw new IOException("a saved archive would have another owner or group", e);
      }
    }
  }

  @Override
  public synchronized void save() throws IOException {
    List<Path> saving = List.copyOf(changed);
    if (saving.isEmpty()) {
      return;
    }
    saving.forEach(changed::remove);
    try {
      rewrite(saving);
    } catch (IOException | RuntimeException e) {
      changed.addAll(saving);
      throw e;
    }
  }

  private void rewrite(List<Path> entries) throws IOException {
    Path workshop = Files.createTempDirectory(archive.getParent(), ".shunt-");
    try {
      Path next = standIn(archive, workshop);
      try (FileSystem zip = FileSystems.newFileSystem(next, WITH_PERMISSIONS)) {
        copyAll(entries, zip);
      }
      if (!Files.isSymbolicLink(next)) {
        next = extras().restore(archive, next);
        inheritOwner(next);
        Files.setPosixFilePermissions(next, Files.getPosixFilePermissions(archive));
        force(next);
        Files.move(next, archive, ATOMIC_MOVE);
        force(archive.getParent());
      }
    } finally {
      deleteTree(workshop);
    }
  }

  /** A name for the archive that zipfs may replace: it does that in two steps, and with no sync. */
  static Path standIn(Path archive, Path directory) throws IOException {
    Path name = directory.resolve(STAND_IN);
    try {
      return Files.createSymbolicLink(name, archive);
    } catch (FileSystemException noLinksHere) {
      return Files.copy(archive, name, COPY_ATTRIBUTES);
    }
  }

  private void copyAll(List<Path> entries, FileSystem zip) throws IOException {
    NavigableSet<Path> directories = new TreeSet<>();
    for (Path entry : entries) {
      Path saved = zip.getPath(entry.toString());
      if (!Files.isDirectory(entry)) {
        copyFile(entry, saved);
      } else if (ZipDirectories.hasEntry(entry)) {
        ensureEntry(saved);
        directories.add(entry);
      }
    }
    for (Path parent :
        entries.stream().map(Path::getParent).filter(Objects::nonNull).distinct().toList()) {
      Path saved = zip.getPath(parent.toString());
      // A directory without an entry would vanish with the last name in it.
      if (parent.getParent() != null && Files.isDirectory(saved) && ZipDirectories.isEmpty(saved)) {
        ensureEntry(saved);
      }
    }
    // Last, and from the bottom up: nothing in a fragile directory can be changed after this.
    for (Path directory : directories.descendingSet()) {
      copyAttributes(directory, zip.getPath(directory.toString()));
    }
  }

  /** A directory that gains an entry has been emptied or made anew, so nothing old is in it. */
  private static void ensureEntry(Path directory) throws IOException {
    if (!Files.isDirectory(directory) || !ZipDirectories.hasEntry(directory)) {
      deleteTree(directory);
      Files.createDirectories(directory);
    }
  }

  private void copyFile(Path entry, Path saved) throws IOException {
    deleteTree(saved);
    if (Files.exists(entry)) {
      Files.createDirectories(saved.getParent());
      try (InputStream bytes = Files.newInputStream(entry)) {
        Files.copy(bytes, saved);
      }
      copyAttributes(entry, saved);
    }
  }

  private void copyAttributes(Path entry, Path saved) throws IOException {
    Attributes attributes = held.get(entry);
    if (attributes != null) {
      ProviderFiles.restore(saved, attributes);
      return;
    }
    Files.setLastModifiedTime(saved, Files.getLastModifiedTime(entry));
    PosixFileAttributeView view = ProviderFiles.posixView(entry);
    if (view != null) {
      Files.setPosixFilePermissions(saved, view.readAttributes().permissions());
    }
  }

  static void deleteTree(Path top) throws IOException {
    if (Files.exists(top)) {
      try (Stream<Path> tree = Files.walk(top)) {
        for (Path path : tree.sorted(Comparator.reverseOrder()).toList()) {
          Files.delete(path);
        }
      }
    }
  }

  private static void force(Path path) throws IOException {
    try (FileChannel channel = FileChannel.open(path)) {
      channel.force(true);
    }
  }
}
