package shunt.hadoop;

import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.HashSet;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.fs.Path;
import shunt.ErrnoException;
import shunt.hadoop.Blocks.Block;
import shunt.hadoop.Catalog.Known;
import shunt.hadoop.StoreErrors.Action;

/**
 * Guesses from what is asked of some of a directory's files what will be asked of the rest.
 *
 * <p>Once a few small files have been read, a <em>sweep</em> fetches the others, once around from
 * the last one read. It rests while memory is full or the directory is not being read. Once a few
 * names have been looked up in order, the attributes of the next are fetched.
 */
final class DirectoryPrefetch {
  private static final long SMALL = 4L * Blocks.SIZE;
  private static final int EVIDENCE = 3;
  private static final int FILES_AT_ONCE = 48;
  private static final int LOOKUPS_AHEAD = 32;
  private static final long IDLE = TimeUnit.MINUTES.toNanos(3);
  private static final long BETWEEN_SWEEPS = TimeUnit.SECONDS.toNanos(1);

  /** A listing costs about as much as so many lookups, and one more for each batch of names. */
  private static final int LOOKUPS_PER_LISTING = 8;

  private static final int NAMES_PER_LOOKUP = 200;
  private static final int NAME_BYTES = 80;
  private static final int DIRECTORY_BYTES = 1024;

  private static final class Directory {
    final Path path;

    /** Sorted; null until listed. */
    String[] names;

    long listingTook;
    boolean beingListed;
    int expiredLookups;
    long firstExpiredAt;

    /** Files that were read and had not been prefetched. */
    final Set<String> missed = new HashSet<>();

    String lastRead;
    long lastReadAt = System.nanoTime() - IDLE;
    boolean swept;
    long sweptAt;
    String[] sweep;
    int next;
    int left;
    boolean queued;

    int lastLookup = -1;
    int lookupsInOrder;
    int lookedAheadTo;

    Directory(Path path) {
      this.path = path;
    }

    boolean isBeingRead() {
      return System.nanoTime() - lastReadAt < IDLE;
    }

    long weight() {
      return DIRECTORY_BYTES + (names == null ? 0 : (long) names.length * NAME_BYTES);
    }
  }

  private final Store store;
  private final Catalog catalog;
  private final Downloads downloads;
  private final long capacity;
  private final Map<Path, Directory> directories = new LinkedHashMap<>(16, 0.75f, true);
  private final Deque<Directory> sweeping = new ArrayDeque<>();
  private final Map<Path, CompletableFuture<Void>> lookups = new ConcurrentHashMap<>();
  private Directory lastSwept;
  private long weight;
  private int running;

  DirectoryPrefetch(Store store, Catalog catalog, Downloads downloads, long capacity) {
    this.store = store;
    this.catalog = catalog;
    this.downloads = downloads;
    this.capacity = capacity;
  }

  private static boolean isSmall(Version version) {
    return !version.isDirectory() && version.size() > 0 && version.size() <= SMALL;
  }

  List<Known> list(Path path, int limit) throws IOException {
    long start = System.nanoTime();
    List<Known> entries = catalog.list(path, limit);
    if (downloads.prefetches) {
      String[] names =
          entries.stream()
              .map(entry -> entry.version().path.getName())
              .sorted()
              .limit(capacity / NAME_BYTES / 2)
              .toArray(String[]::new);
      synchronized (this) {
        Directory directory = directory(path);
        weight -= directory.weight();
        directory.names = names;
        directory.listingTook = System.nanoTime() - start;
        weight += directory.weight();
        evict();
      }
    }
    return entries;
  }

  /** As {@link Catalog#get}. */
  Known lookUp(Path path) throws IOException {
    Known known = catalog.peek(path);
    boolean aboutToBeRead = downloads.prefetches && !path.isRoot() && noteLookup(path, known);
    CompletableFuture<Void> underWay = lookups.get(path);
    if (underWay != null) {
      underWay.join();
    } else if (aboutToBeRead
        && catalog.isFresh(known)
        && known.isListedOnly()
        && isSmall(known.version())) {
      try {
        // The attributes come with the bytes.
        downloads.loadStart(known.version());
      } catch (IOException e) {
        return catalog.fetch(path);
      }
    }
    return catalog.get(path);
  }

  /** Returns whether the directory's files are being read one and all. */
  private synchronized boolean noteLookup(Path path, Known known) {
    Directory directory = directories.get(path.getParent());
    if (directory == null || directory.names == null || catalog.lifetime() == 0) {
      return false;
    }
    if (!directory.swept || !directory.isBeingRead()) {
      lookAhead(directory, Arrays.binarySearch(directory.names, path.getName()));
      return false;
    }
    if (known != null && !catalog.isFresh(known)) {
      renewListing(directory);
    }
    return true;
  }

  private void lookAhead(Directory directory, int index) {
    if (index < 0 || index == directory.lastLookup) {
      return;
    }
    // Programs skip a few, such as the directories.
    boolean inOrder = index > directory.lastLookup && index <= directory.lastLookup + EVIDENCE;
    directory.lastLookup = index;
    directory.lookupsInOrder = inOrder ? directory.lookupsInOrder + 1 : 0;
    directory.lookedAheadTo = inOrder ? Math.max(directory.lookedAheadTo, index + 1) : 0;
    int end =
        directory.lookupsInOrder < EVIDENCE
            ? 0
            : Math.min(directory.names.length, index + 1 + LOOKUPS_AHEAD);
    for (; directory.lookedAheadTo < end; directory.lookedAheadTo++) {
      Path path = Store.child(directory.path, directory.names[directory.lookedAheadTo]);
      Action lookup = plannedLookup(path);
      if (lookup != null) {
        downloads.inBackground(lookup);
      }
    }
  }

  /** Null if the attributes are at hand, or on their way. */
  private Action plannedLookup(Path path) {
    Known known = catalog.peek(path);
    CompletableFuture<Void> done = new CompletableFuture<>();
    if ((catalog.isFresh(known) && !known.isListedOnly())
        || lookups.putIfAbsent(path, done) != null) {
      return null;
    }
    return () -> {
      try {
        catalog.fetch(path);
      } finally {
        lookups.remove(path);
        done.complete(null);
      }
    };
  }

  /** One listing renews all attributes, which pays if many are asked for within their lifetime. */
  private void renewListing(Directory directory) {
    long now = System.nanoTime();
    if (directory.expiredLookups == 0 || now - directory.firstExpiredAt > catalog.lifetime() / 2) {
      directory.expiredLookups = 0;
      directory.firstExpiredAt = now;
    }
    if (++directory.expiredLookups
            >= LOOKUPS_PER_LISTING + directory.names.length / NAMES_PER_LOOKUP
        && directory.listingTook < catalog.lifetime() / 2) {
      listInBackground(directory);
    }
  }

  private void listInBackground(Directory directory) {
    if (directory.beingListed) {
      return;
    }
    directory.beingListed = true;
    downloads.inBackground(
        () -> {
          // After a failure it stays marked, and is not tried again.
          list(directory.path, catalog.capacity());
          synchronized (this) {
            directory.beingListed = false;
            directory.expiredLookups = 0;
            if (!directory.swept) {
              startSweep(directory, false);
            }
          }
        });
  }

  /** Called before a program's first read of a file. */
  void reading(Version version) {
    boolean again = catalog.wasRead(version.path);
    catalog.setRead(version.path, true);
    if (downloads.prefetches && isSmall(version)) {
      noteRead(version.path, again, downloads.has(version, 0));
    }
  }

  private synchronized void noteRead(Path path, boolean again, boolean atHand) {
    Directory directory = directory(path.getParent());
    directory.lastRead = path.getName();
    directory.lastReadAt = System.nanoTime();
    if (!atHand && directory.left == 0 && directory.missed.size() < EVIDENCE) {
      directory.missed.add(directory.lastRead);
    }
    if (directory.missed.size() >= (isNextToSweep(directory) ? 1 : EVIDENCE)) {
      if (directory.names == null) {
        // Listings must not push each other out, only to be asked for again.
        if (weight < capacity / 2 || !directories.values().iterator().next().isBeingRead()) {
          listInBackground(directory);
        }
      } else if (!directory.swept || directory.lastReadAt - directory.sweptAt > BETWEEN_SWEEPS) {
        startSweep(directory, again && directory.swept);
      }
    }
    resume(directory);
  }

  /** A data set often has a directory for each class. */
  private boolean isNextToSweep(Directory directory) {
    return !directory.swept
        && lastSwept != null
        && lastSwept.isBeingRead()
        && !directory.path.isRoot()
        && directory.path.getParent().equals(lastSwept.path.getParent());
  }

  /** In a {@code newEpoch} the kernel has dropped what was read before. */
  private void startSweep(Directory directory, boolean newEpoch) {
    if (directory.names == null) {
      return;
    }
    for (int i = 0; newEpoch && i < directory.names.length; i++) {
      if (!directory.missed.contains(directory.names[i])) {
        catalog.setRead(Store.child(directory.path, directory.names[i]), false);
      }
    }
    directory.missed.clear();
    directory.swept = true;
    directory.sweptAt = System.nanoTime();
    directory.sweep = directory.names;
    directory.left = directory.sweep.length;
    directory.next = Math.abs(Arrays.binarySearch(directory.sweep, directory.lastRead) + 1);
    lastSwept = directory;
    resume(directory);
  }

  private void resume(Directory directory) {
    if (directory.left > 0 && !directory.queued) {
      directory.queued = true;
      sweeping.add(directory);
    }
    pump();
  }

  /** Starts as many fetches as may run, from each directory in turn. */
  private void pump() {
    while (running < FILES_AT_ONCE && !sweeping.isEmpty()) {
      Directory directory = sweeping.peek();
      if (directory.left == 0 || !directory.isBeingRead()) {
        sweeping.remove().queued = false;
        continue;
      }
      Path path =
          Store.child(directory.path, directory.sweep[directory.next % directory.sweep.length]);
      Known known = catalog.peek(path);
      boolean wanted = known == null || (isSmall(known.version()) && !catalog.wasRead(path));
      if (wanted && !downloads.blocks.canHold(known == null ? SMALL : known.version().size())) {
        return;
      }
      directory.next++;
      directory.left--;
      Action task = !wanted ? null : known == null ? () -> findAndFetch(path) : plannedFetch(known);
      if (task != null) {
        running++;
        sweeping.add(sweeping.remove());
        downloads.inBackground(() -> run(directory, task));
      }
    }
  }

  private Action plannedFetch(Known known) {
    Version version = known.version();
    List<Block> reserved = downloads.reserve(version, 0, Blocks.count(version), true);
    if (reserved.isEmpty()) {
      boolean onDisk = !downloads.blocks.has(version.key(0));
      return onDisk && known.isListedOnly() && catalog.isFresh(known)
          ? plannedLookup(version.path)
          : null;
    }
    return () -> {
      try (Source source = store.open(version)) {
        downloads.fetch(version, source, reserved);
      }
    };
  }

  private void findAndFetch(Path path) throws IOException {
    Known known = catalog.fetch(path);
    Action fetch;
    synchronized (this) {
      boolean fits =
          known.version() != null
              && isSmall(known.version())
              && downloads.blocks.canHold(known.version().size());
      fetch = fits ? plannedFetch(known) : null;
    }
    if (fetch != null) {
      fetch.run();
    }
  }

  private void run(Directory directory, Action task) throws IOException {
    boolean storeIsWell = false;
    try {
      StoreErrors.perform(task);
      storeIsWell = true;
    } catch (ErrnoException | AccessDeniedException onlyThisFile) {
      storeIsWell = true;
    } finally {
      synchronized (this) {
        running--;
        directory.left = storeIsWell ? directory.left : 0;
        pump();
      }
    }
  }

  private Directory directory(Path path) {
    Directory directory = directories.get(path);
    if (directory == null) {
      directories.put(path, directory = new Directory(path));
      weight += directory.weight();
      evict();
    }
    return directory;
  }

  private void evict() {
    for (Iterator<Directory> oldest = directories.values().iterator();
        weight > capacity && directories.size() > 1; ) {
      Directory evicted = oldest.next();
      oldest.remove();
      weight -= evicted.weight();
      evicted.left = 0;
    }
  }
}
