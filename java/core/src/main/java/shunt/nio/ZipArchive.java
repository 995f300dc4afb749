package shunt.nio;

import java.io.Closeable;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.ProviderNotFoundException;
import java.util.Optional;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.zip.ZipException;
import shunt.Names;

/**
 * A zip or jar file, opened for mounting. Changes are saved at each {@code fsync}, in the
 * background, and by {@link #close}. However the process ends, the file is a whole archive.
 */
public final class ZipArchive implements Closeable {
  private static final System.Logger LOG = System.getLogger("shunt");
  private static final long SHORTEST_PAUSE = TimeUnit.SECONDS.toNanos(1);

  /** A save rewrites the archive, so a large one is saved less often. */
  private static final int PAUSE_PER_SAVE = 10;

  private final Path file;
  private final Path scratch;
  private final FileSystem files;
  private final ZipSaver saver;
  private final CountDownLatch closed = new CountDownLatch(1);

  private ZipArchive(Path file, Path scratch, FileSystem files) {
    this.file = file;
    this.scratch = scratch;
    this.files = files;
    saver = new ZipSaver(file, true);
  }

  /** Opens an archive that exists. Changed files wait in {@code java.io.tmpdir}. */
  public static ZipArchive open(Path file) throws IOException {
    Path real = file.toRealPath();
    Path scratch = Files.createTempDirectory("shunt-zip");
    try {
      FileSystem files =
          FileSystems.newFileSystem(ZipSaver.standIn(real, scratch), ZipSaver.WITH_PERMISSIONS);
      ZipArchive archive = new ZipArchive(real, scratch, files);
      Thread background = new Thread(archive::keepSaving, "shunt-zip");
      background.setDaemon(true);
      background.start();
      return archive;
    } catch (IOException | RuntimeException e) {
      ZipSaver.deleteTree(scratch);
      if (e instanceof ProviderNotFoundException || e instanceof ZipException) {
        throw new IOException(Names.of(file) + " is not a zip file", e);
      }
      throw e;
    }
  }

  /** The tree under a directory of the archive, such as {@code "/"}. */
  public NioFileSystem directory(String path) throws IOException {
    return new ProviderFiles(NioFileSystem.realDirectory(files.getPath(path)), saver);
  }

  /** Whether a change could not be saved, for lack of permission or for a cause that is logged. */
  public boolean isReadOnly() {
    if (files.isReadOnly() || !Files.isWritable(file.getParent())) {
      return true;
    }
    Optional<String> obstacle = saver.obstacle();
    obstacle.ifPresent(
        cause ->
            LOG.log(Level.WARNING, Names.printable(Names.of(file) + " is read-only: " + cause)));
    return obstacle.isPresent();
  }

  private void keepSaving() {
    try {
      for (long pause = SHORTEST_PAUSE; !closed.await(pause, TimeUnit.NANOSECONDS); ) {
        long start = System.nanoTime();
        try {
          saver.save();
          pause = Math.max(SHORTEST_PAUSE, PAUSE_PER_SAVE * (System.nanoTime() - start));
        } catch (IOException | RuntimeException e) {
          LOG.log(Level.WARNING, Names.printable("cannot save " + Names.of(file) + ": " + e));
          pause = TimeUnit.MINUTES.toNanos(1);
        }
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  /** Saves what is left. If that fails, the error says where the changes are. Unmount first. */
  @Override
  public void close() throws IOException {
    closed.countDown();
    try {
      saver.save();
    } catch (IOException | RuntimeException e) {
      String failure = "cannot save " + Names.of(file) + ": " + e.getMessage();
      try {
        // zipfs writes a whole archive over its stand-in, which must lead somewhere.
        Path standIn = scratch.resolve(ZipSaver.STAND_IN);
        if (Files.isSymbolicLink(standIn)) {
          Files.delete(standIn);
          Files.createFile(standIn);
        }
        try (files) {
          saver.releaseHeld();
        }
      } catch (IOException | RuntimeException again) {
        e.addSuppressed(again);
      }
      throw new IOException(failure + "; the changes are kept in " + Names.of(scratch), e);
    }
    ZipSaver.deleteTree(scratch);
    try {
      files.close();
    } catch (IOException expected) {
      // zipfs wants to write the archive once more, into the directory that has just gone.
    }
  }
}
