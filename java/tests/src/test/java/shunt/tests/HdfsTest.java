package shunt.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.StandardOpenOption.APPEND;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.net.Socket;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.permission.AclEntry;
import org.apache.hadoop.net.StandardSocketFactory;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import shunt.Mount;
import shunt.hadoop.HadoopFileSystem;
import shunt.tests.Workbench.Daemon;

@Tag("slow")
class HdfsTest extends StoreContract {
  @Override
  Cluster start(Path home) throws IOException {
    return Cluster.start("hdfs", home);
  }

  @Override
  String settings() {
    return "dfs.blocksize=8m";
  }

  @Test
  @Tag("smoke")
  void anExceededQuotaIsEdquotAtClose() {
    assertEquals(
        "1\nEDQUOT",
        python(
            writer.mountPoint(),
            "f = os.open('small/f', os.O_CREAT | os.O_WRONLY); attempt(os.write, f, b'x');"
                + " attempt(os.close, f)"));
  }

  /** The name node's length stays at zero all the while. */
  @Test
  @Tag("smoke")
  void anOpenFileShowsWhatAnotherClientHasFlushedAndSurvivesItsRename() throws Exception {
    var log = new org.apache.hadoop.fs.Path("/" + here.getFileName() + "/log");
    try (FileSystem hdfs = FileSystem.newInstance(URI.create(uri()), new Configuration());
        FSDataOutputStream out = hdfs.create(log, (short) 1);
        FileChannel in = openOnceListed("log")) {
      for (int i = 1; i <= 3; i++) {
        out.write(i);
        out.hflush();
        ByteBuffer next = ByteBuffer.allocate(9);
        bench.await(() -> in.read(next) > 0);
        assertEquals(ByteBuffer.wrap(new byte[] {(byte) i}), next.flip());
      }
      assertEquals("log 3", sh(elsewhere, "stat -c '%n %s' *"));
      hdfs.rename(log, log.suffix(".1"));
      Thread.sleep(1100);
      assertEquals(3, in.read(ByteBuffer.allocate(9), 0));
    }
  }

  private FileChannel openOnceListed(String name) throws Exception {
    bench.await(() -> Files.exists(here.resolve(name)));
    return FileChannel.open(here.resolve(name));
  }

  @Test
  void aRewrittenFileKeepsItsOwnersAclAndAttributes() throws Exception {
    sh(here, "echo old > f");
    var file = new org.apache.hadoop.fs.Path("/" + here.getFileName() + "/f");
    try (FileSystem hdfs = FileSystem.newInstance(URI.create(uri()), new Configuration())) {
      hdfs.setOwner(file, "owner", "team");
      hdfs.modifyAclEntries(file, AclEntry.parseAclSpec("user:guest:r--,group::---", true));
      hdfs.setXAttr(file, "user.kind", new byte[] {7});
      String before = hdfs.getAclStatus(file) + " " + hdfs.getFileStatus(file).getPermission();
      sh(here, "printf N 1<> f");
      assertEquals(
          before, hdfs.getAclStatus(file) + " " + hdfs.getFileStatus(file).getPermission());
      assertEquals(7, hdfs.getXAttr(file, "user.kind")[0]);
    }
    assertEquals("Nld", sh(elsewhere, "cat f"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"webhdfs", "viewfs"})
  void theOtherWaysIntoHdfsWorkToo(String scheme) throws Exception {
    String directory = here.getFileName().toString();
    Daemon daemon =
        scheme.equals("webhdfs")
            ? bench.cli(cluster.addresses().get(1), settings())
            : bench.cli(
                "viewfs://all/",
                settings()
                    + ",fs.viewfs.mounttable.all.link./"
                    + directory
                    + "="
                    + uri()
                    + directory);
    String script =
        "seq 300000 > a; echo more >> a; printf X 1<> a; echo old > b; mv a b; mkdir d; touch -d"
            + " @86400 b";
    String look = "ls; stat -c %Y b; md5sum b";
    Path plain = bench.directory();
    assertEquals(
        sh(plain, script + ";" + look),
        sh(daemon.mountPoint().resolve(directory), script + ";" + look));
    assertEquals(sh(plain, look), sh(elsewhere, look));
    daemon.terminate();
  }

  /** Lets a test cut the connections of a client in this process. */
  public static class Sockets extends StandardSocketFactory {
    static final Queue<Socket> MADE = new ConcurrentLinkedQueue<>();

    @Override
    public Socket createSocket() throws IOException {
      Socket socket = super.createSocket();
      MADE.add(socket);
      return socket;
    }
  }

  @ParameterizedTest
  @CsvSource({"hdfs, close", "hdfs, fsync", "viewfs, close"})
  @Tag("smoke")
  void aBrokenAppendLeavesTheFileFreeWithAllThatWasStored(String scheme, String call)
      throws Exception {
    sh(here, "echo closed > f");
    String directory = here.getFileName().toString();
    Configuration configuration = new Configuration();
    configuration.set("hadoop.rpc.socket.factory.class.default", Sockets.class.getName());
    configuration.set("dfs.client.block.write.replace-datanode-on-failure.best-effort", "true");
    configuration.set("fs.viewfs.mounttable.all.link./" + directory, uri() + directory);
    URI uri = URI.create(scheme.equals("hdfs") ? uri() : "viewfs://all/");
    try (FileSystem store = FileSystem.newInstance(uri, configuration);
        HadoopFileSystem files =
            HadoopFileSystem.of(store, new org.apache.hadoop.fs.Path("/" + directory));
        Mount mount = bench.mount(files, "cache=none")) {
      FileChannel log = FileChannel.open(mount.mountPoint().resolve("f"), APPEND);
      log.write(UTF_8.encode("synced\n"));
      log.force(false);
      for (Socket socket; (socket = Sockets.MADE.poll()) != null; ) {
        if (socket.getPort() != URI.create(uri()).getPort()) {
          socket.close();
        }
      }
      log.write(UTF_8.encode("refused\n"));
      if (call.equals("fsync")) {
        assertThrows(IOException.class, () -> log.force(false));
      }
      assertThrows(IOException.class, log::close);
      sh(elsewhere, "/bin/echo theirs >> f");
      sh(mount.mountPoint(), "/bin/echo mine >> f");
      assertEquals("closed\nsynced\ntheirs\nmine", sh(elsewhere, "cat f"));
    }
  }

  @Test
  void aNameThatHdfsForbidsIsEinval() {
    assertEquals("EINVAL", python(here, "attempt(os.mkdir, 'a:b')"));
  }

  @Test
  void aFileThatFillsMostOfTheStageCanBePatched() throws Exception {
    Daemon daemon = mount(Workbench.JAVA, "stage_dir=" + smallStage("100M"));
    python(
        daemon.mountPoint().resolve(here.getFileName()),
        "with open('f', 'wb') as f: f.write(bytes(70 << 20)); f.seek(0); f.write(b'head')");
    assertEquals("head 73400320", sh(elsewhere, "head -c4 f; stat -c ' %s' f"));
    daemon.terminate();
  }

  @Test
  void aDescriptorWritesOnThoughItsFileIsReadOnly() throws Exception {
    sh(here, "chmod 777 .");
    Daemon daemon =
        bench.cli(
            List.of("env", "HADOOP_USER_NAME=guest", Workbench.JAVA.toString()), uri(), settings());
    python(
        daemon.mountPoint().resolve(here.getFileName()),
        """
        f = os.open("f", os.O_CREAT | os.O_WRONLY, 0o444)
        os.write(f, b"one"); os.fsync(f); os.write(f, b"two"); os.close(f)
        """);
    assertEquals("444\nonetwo", sh(elsewhere, "stat -c %a f; cat f"));
    daemon.terminate();
  }
}
