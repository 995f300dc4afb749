package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.io.OutputStream;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.util.Progressable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import shunt.Mount;
import shunt.hadoop.HadoopFileSystem;
import shunt.tests.Workbench.Daemon;

/** A connector that Shunt has never heard of, added as the docs say. */
class ConnectorTest {
  @RegisterExtension final Workbench bench = new Workbench();

  /** As most object stores: a file appears at close, cannot grow, and takes no time or mode. */
  public static class Objects extends RawLocalFileSystem {
    @Override
    public URI getUri() {
      return URI.create("objects:///");
    }

    @Override
    public FSDataOutputStream create(
        org.apache.hadoop.fs.Path path,
        FsPermission permission,
        boolean overwrite,
        int buffer,
        short replication,
        long block,
        Progressable progress) {
      OutputStream whole =
          new ByteArrayOutputStream() {
            @Override
            public void close() throws IOException {
              Files.write(pathToFile(path).toPath(), toByteArray());
            }
          };
      return new FSDataOutputStream(whole, null);
    }

    @Override
    public FileStatus getFileStatus(org.apache.hadoop.fs.Path path) throws IOException {
      File file = pathToFile(path);
      if (!file.exists()) {
        throw new FileNotFoundException(path.toString());
      }
      return new FileStatus(
          file.length(), file.isDirectory(), 1, 1 << 20, file.lastModified(), path);
    }

    @Override
    public boolean hasPathCapability(org.apache.hadoop.fs.Path path, String capability) {
      return false;
    }

    @Override
    public void setTimes(org.apache.hadoop.fs.Path path, long modified, long accessed) {}

    @Override
    public void setPermission(org.apache.hadoop.fs.Path path, FsPermission permission) {}
  }

  /** Its listings arrive when the test says so, and it has no file in the midst of a rename. */
  private static final class SlowListings extends Objects {
    final CompletableFuture<Void> listed = new CompletableFuture<>();
    final CompletableFuture<Void> delivered = new CompletableFuture<>();
    volatile Runnable duringRename = () -> {};

    @Override
    public FileStatus[] listStatus(org.apache.hadoop.fs.Path path) throws IOException {
      FileStatus[] entries = super.listStatus(path);
      listed.complete(null);
      delivered.orTimeout(1, TimeUnit.MINUTES).join();
      return entries;
    }

    @Override
    public boolean rename(org.apache.hadoop.fs.Path from, org.apache.hadoop.fs.Path to)
        throws IOException {
      duringRename.run();
      return super.rename(from, to);
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aListingThatACommitOvertakesShowsJustTheNewFile(boolean duringRename) throws Exception {
    Path store = bench.directory();
    Files.writeString(store.resolve("f"), "one");
    SlowListings slow = new SlowListings();
    slow.initialize(slow.getUri(), new Configuration());
    try (slow;
        HadoopFileSystem files =
            HadoopFileSystem.of(slow, new org.apache.hadoop.fs.Path(store.toString()));
        Mount mount = bench.mount(files, "attr_timeout=100,entry_timeout=100")) {
      FutureTask<String> listing = new FutureTask<>(() -> sh(mount.mountPoint(), "ls -A"));
      Runnable startListing =
          () -> {
            new Thread(listing).start();
            slow.listed.orTimeout(1, TimeUnit.MINUTES).join();
          };
      Path file = mount.mountPoint().resolve("f");
      try (FileChannel editor = FileChannel.open(file, StandardOpenOption.WRITE)) {
        editor.write(ByteBuffer.wrap(new byte[] {'t', 'w', 'o'}), 3);
        if (duringRename) {
          slow.duringRename = startListing;
        } else {
          startListing.run();
        }
      }
      bench.await(() -> mount.requests().getOrDefault("release", 0L) > 0);
      slow.delivered.complete(null);
      assertEquals("f", listing.get());
      assertEquals(6, Files.size(file));
    }
  }

  /** While it is busy, another client replaces f with a longer file before each answer. */
  private static final class Contended extends Objects {
    volatile boolean busy;

    @Override
    public FileStatus getFileStatus(org.apache.hadoop.fs.Path path) throws IOException {
      if (busy && path.getName().equals("f")) {
        Path file = pathToFile(path).toPath();
        Files.writeString(file, "x".repeat((int) Files.size(file) + 1));
      }
      return super.getFileStatus(path);
    }
  }

  private interface Contest {
    void run(Contended store, Mount mount, Path file, Path stored) throws Exception;
  }

  /** The mount has seen the file before the other client begins. */
  private void whileContended(Contest contest) throws Exception {
    Path stored = Files.writeString(bench.directory().resolve("f"), "x");
    Contended store = new Contended();
    store.initialize(store.getUri(), new Configuration());
    var root = new org.apache.hadoop.fs.Path(stored.getParent().toString());
    try (store;
        HadoopFileSystem files = HadoopFileSystem.of(store, root);
        Mount mount = bench.mount(files, "attr_timeout=100,entry_timeout=100")) {
      Path file = mount.mountPoint().resolve("f");
      assertEquals(1, Files.size(file));
      store.busy = true;
      contest.run(store, mount, file, stored);
    }
  }

  @Test
  void anOpenAfterOneThatWasRefusedGetsTheWholeFile() throws Exception {
    whileContended(
        (store, mount, file, stored) -> {
          assertThrows(IOException.class, () -> Files.readString(file));
          store.busy = false;
          assertEquals(Files.readString(stored), Files.readString(file));
        });
  }

  @Test
  void anAppenderOpensAndWritesThoughAnotherClientKeepsAppending() throws Exception {
    whileContended(
        (store, mount, file, stored) -> {
          try (OutputStream log = Files.newOutputStream(file, StandardOpenOption.APPEND)) {
            mount.invalidate("/f");
            assertTrue(Files.size(file) > 1);
            store.busy = false;
            log.write('y');
          }
          assertEquals("xy", Files.readString(stored).replaceAll("x+", "x"));
        });
  }

  /** Takes half a second to replace a file, and counts how often it has. */
  private static final class SlowUploads extends Objects {
    final AtomicInteger uploads = new AtomicInteger();

    @Override
    public boolean rename(org.apache.hadoop.fs.Path from, org.apache.hadoop.fs.Path to)
        throws IOException {
      uploads.incrementAndGet();
      try {
        Thread.sleep(500);
      } catch (InterruptedException e) {
        throw new InterruptedIOException();
      }
      return super.rename(from, to);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"cache=auto", "direct_io"})
  void appendsGatherWhileAFollowerWaitsForItsTurn(String options) throws Exception {
    Path stored = Files.writeString(bench.directory().resolve("f"), "-");
    SlowUploads store = new SlowUploads();
    store.initialize(store.getUri(), new Configuration());
    var root = new org.apache.hadoop.fs.Path(stored.getParent().toString());
    try (store;
        HadoopFileSystem files = HadoopFileSystem.of(store, root);
        Mount mount = bench.mount(files, options)) {
      String program =
          """
          import threading, time
          log = open("f", "ab", 0); follower = open("f", "rb", 0); seen = []; log.write(b"0")
          def follow():
              while len(b"".join(seen)) < 7: seen.append(follower.read(100)); time.sleep(0.01)
          thread = threading.Thread(target=follow); thread.start()
          while not seen: time.sleep(0.001)
          for i in range(1, 6): log.write(b"%d" % i); time.sleep(0.05)
          thread.join(); print(b"".join(seen).decode())
          """;
      assertEquals("-012345", python(mount.mountPoint(), program));
      assertEquals("-012345", Files.readString(stored));
      assertEquals(2, store.uploads.get());
    }
  }

  @Test
  void aStoreThatKeepsChecksumsBesideItsFilesWorks() throws Exception {
    var root = new org.apache.hadoop.fs.Path(bench.directory().toUri());
    try (FileSystem local = FileSystem.newInstanceLocal(new Configuration());
        HadoopFileSystem files = HadoopFileSystem.of(local, root);
        Mount mount = bench.mount(files, "cache=none")) {
      String script = "echo x > f; echo y >> f; echo old > g; mv f g; cat g; ls -A";
      assertEquals("x\ny\ng", sh(mount.mountPoint(), script));
    }
  }

  @Test
  void itIsWrittenAndReadAndWhatItIgnoresFails() throws Exception {
    Path store = bench.directory();
    Path mount = bench.directory();
    Daemon daemon =
        bench.daemon(
            mount,
            List.of(
                Workbench.JAVA.toString(),
                Workbench.QUICK_START,
                "-cp",
                Workbench.SHUNT_JAR + ":" + Path.of("target/test-classes").toAbsolutePath(),
                "shunt.cli.Main",
                "mount",
                "objects://" + store,
                mount.toString(),
                "-o",
                "cache=none,fs.objects.impl=" + Objects.class.getName()));
    sh(mount, "mkdir d; echo one > d/f; echo two >> d/f; printf O 1<> d/f; mv d/f g");
    assertEquals("One\ntwo\nd\ng", sh(store, "cat g; ls -A . d | grep -x ."));
    assertEquals(
        "EOPNOTSUPP\nEOPNOTSUPP",
        python(mount, "attempt(os.utime, 'g', (1, 1)); attempt(os.chmod, 'g', 0o400)"));
    assertTrue(daemon.log().contains("does not keep the time"), daemon.log());
    sh(store, "printf X 1<> g");
    assertEquals("Xne\ntwo", sh(mount, "cat g"));
  }

  @Test
  void settingItsTimeLeavesAFileOpen() throws Exception {
    var root = new org.apache.hadoop.fs.Path(bench.directory().toUri());
    try (FileSystem local = FileSystem.newInstanceLocal(new Configuration());
        HadoopFileSystem files = HadoopFileSystem.of(local, root);
        Mount mount = bench.mount(files, "cache=none")) {
      String program =
          """
          f = os.open("f", os.O_CREAT | os.O_RDWR); os.write(f, b"one"); os.utime(f, (86400, 86400))
          os.fchmod(f, 0o640); os.write(f, b"two"); os.close(f); print(open("f").read())
          """;
      assertEquals("onetwo", python(mount.mountPoint(), program));
    }
  }
}
