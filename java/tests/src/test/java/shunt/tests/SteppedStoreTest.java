package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.io.OutputStream;
import java.net.URI;
import java.nio.file.Files;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.LocalFileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import shunt.Mount;
import shunt.hadoop.HadoopFileSystem;

/** Stores whose calls have several steps, between which another client acts. */
class SteppedStoreTest {
  @RegisterExtension final Workbench bench = new Workbench();

  private interface Step {
    void at(String call, java.nio.file.Path file) throws IOException;
  }

  /** Local disk, which tells the test of Hadoop's steps. */
  private static final class Disk extends RawLocalFileSystem {
    private final URI uri;
    volatile Step step = (call, file) -> {};

    Disk(String scheme) {
      uri = URI.create(scheme + ":///");
    }

    @Override
    public URI getUri() {
      // The superclass's constructor asks too.
      return uri == null ? super.getUri() : uri;
    }

    @Override
    public FileStatus getFileStatus(Path path) throws IOException {
      FileStatus status = super.getFileStatus(new Path(path.toUri().getPath()));
      step.at("described", pathToFile(path).toPath());
      return uri.getScheme().equals("file")
          ? status
          : new FileStatus(
              status.getLen(), status.isDirectory(), 1, 1, status.getModificationTime(), path);
    }

    @Override
    protected OutputStream createOutputStreamWithMode(Path path, boolean append, FsPermission mode)
        throws IOException {
      step.at("opening", pathToFile(path).toPath());
      return super.createOutputStreamWithMode(path, append, mode);
    }

    /** As the specification says, it replaces nothing, except on local disk. */
    @Override
    public boolean rename(Path from, Path to) throws IOException {
      step.at("renaming", pathToFile(to).toPath());
      boolean done = (uri.getScheme().equals("file") || !exists(to)) && super.rename(from, to);
      step.at("renamed", pathToFile(to).toPath());
      return done;
    }

    @Override
    public boolean hasPathCapability(Path path, String capability) {
      return false;
    }
  }

  private interface Use {
    void of(java.nio.file.Path mountPoint) throws Exception;
  }

  private void mounted(FileSystem store, java.nio.file.Path directory, Use use) throws Exception {
    store.initialize(store.getUri(), new Configuration());
    store.setConf(new Configuration());
    try (store;
        HadoopFileSystem files = HadoopFileSystem.of(store, new Path(directory.toString()));
        Mount mount = bench.mount(files, "cache=none")) {
      use.of(mount.mountPoint());
    }
  }

  @Test
  void aNameThatGoesWhileItIsDescribedIsMissing() throws Exception {
    java.nio.file.Path store = bench.directory();
    sh(store, "touch going-1 going-2 stays");
    Disk disk = new Disk("file");
    disk.step =
        (call, file) -> {
          if (file.getFileName().toString().startsWith("going")) {
            Files.deleteIfExists(file);
          }
        };
    mounted(
        new LocalFileSystem(disk),
        store,
        mount ->
            assertEquals(
                "ENOENT\n['stays']",
                python(mount, "attempt(os.stat, 'going-1'); attempt(os.listdir)")));
  }

  @Test
  void aFileThatAnotherClientMakesFirstIsNotEmptied() throws Exception {
    java.nio.file.Path store = bench.directory();
    Disk disk = new Disk("file");
    // Only a creation that is not atomic leaves room for this.
    AtomicBoolean overtaken = new AtomicBoolean();
    disk.step =
        (call, file) -> {
          if (call.equals("opening") && file.endsWith("f")) {
            Files.writeString(file, "theirs\n");
            overtaken.set(true);
          }
        };
    mounted(new LocalFileSystem(disk), store, mount -> sh(mount, "echo mine >> f"));
    assertEquals(overtaken.get() ? "theirs\nmine" : "mine", sh(store, "cat f"));
  }

  /** A mount may be killed, or overtaken by another, after any step. */
  @ParameterizedTest
  @ValueSource(strings = {"file", "summed"})
  void aFileNeverHasTheChecksumsOfAnother(String scheme) throws Exception {
    java.nio.file.Path store = bench.directory();
    Disk disk = new Disk(scheme);
    List<String> failures = new CopyOnWriteArrayList<>();
    try (FileSystem other = FileSystem.newInstanceLocal(new Configuration())) {
      for (String name : List.of("f", "g")) {
        try (OutputStream out = other.create(new Path(store + "/" + name))) {
          out.write(name.charAt(0));
        }
      }
      disk.step =
          (call, file) -> {
            if (Files.exists(store.resolve("f"))) {
              try (var in = other.open(new Path(store + "/f"))) {
                in.readAllBytes();
              } catch (IOException e) {
                failures.add(call + " " + file + ": " + e);
              }
            }
          };
      mounted(
          new LocalFileSystem(disk),
          store,
          mount -> assertEquals("f1\ng", sh(mount, "echo 1 >> f; cat f; mv g f; cat f")));
    }
    assertEquals(List.of(), failures);
    assertEquals("f", sh(store, "ls -A"));
  }

  @Test
  void aFileOutlivesItsNameBeingMadeAnewInTheMidstOfItsReplacement() throws Exception {
    java.nio.file.Path store = bench.directory();
    sh(store, "echo old > f");
    Disk disk = new Disk("other");
    disk.step =
        (call, file) -> {
          if (call.equals("renaming")) {
            disk.step = (later, any) -> {};
            Files.createFile(file);
          }
        };
    mounted(disk, store, mount -> sh(mount, "echo new >> f"));
    assertEquals("old\nnew\nf", sh(store, "cat f; ls -A"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"link./d", "linkFallback"})
  void appendsFromTwoMountsOfLocalDiskAreAllKept(String link) throws Exception {
    java.nio.file.Path store = bench.directory();
    String uri = link.equals("linkFallback") ? "viewfs://all/" : "viewfs://all/d";
    String options = "cache=none,fs.viewfs.mounttable.all." + link + "=file://" + store;
    java.nio.file.Path one = bench.cli(uri, options).mountPoint();
    java.nio.file.Path two = bench.cli(uri, options).mountPoint();
    String script =
        """
        lines() { for i in $(seq $1 $2); do echo $i >> $3/f; ls $3 > /dev/null; done; }
        lines 1 60 . & lines 61 120 %s; wait $!
        sort -n f | diff - <(seq 120)
        """;
    assertEquals("", sh(one, script.formatted(two)));
    assertEquals("f", sh(store, "ls -A"));
  }
}
