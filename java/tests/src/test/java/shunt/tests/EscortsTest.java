package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertFalse;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import shunt.Buffer;
import shunt.Handle;
import shunt.OpenFlags;

/** Which file systems are called on pinned threads. */
class EscortsTest {
  @RegisterExtension final Workbench bench = new Workbench();

  private static final class Watchful extends FlatFiles {
    private final boolean onlyComputes;
    private volatile boolean wasEscorted;

    Watchful(boolean onlyComputes) {
      this.onlyComputes = onlyComputes;
    }

    @Override
    public boolean onlyComputes() {
      return onlyComputes;
    }

    @Override
    public Handle open(String path, OpenFlags flags) {
      return new Handle() {
        @Override
        public void read(Buffer into, long offset) throws IOException {
          if (Files.readString(Path.of("/proc/thread-self/comm")).startsWith("shunt-escort")) {
            wasEscorted = true;
          }
          into.putZeros(1);
        }
      };
    }

    boolean isEscortedInARun(Path mountPoint) throws IOException {
      try (FileChannel file = FileChannel.open(mountPoint.resolve("f"))) {
        for (int i = 0; i < 2000; i++) {
          file.read(ByteBuffer.allocate(1), 0);
        }
      }
      return wasEscorted;
    }
  }

  @Test
  void oneThatOnlyComputesIs() throws Exception {
    Workbench.requireRoot();
    Workbench.require(Runtime.getRuntime().availableProcessors() > 1, "two processors");
    Watchful files = new Watchful(true);
    Path mountPoint = bench.mount(files, "direct_io").mountPoint();
    bench.await(() -> files.isEscortedInARun(mountPoint));
  }

  @Test
  void noOtherIs() throws IOException {
    Watchful files = new Watchful(false);
    assertFalse(files.isEscortedInARun(bench.mount(files, "direct_io").mountPoint()));
  }

  @Test
  void theUserCanDeclineThem() throws IOException {
    Watchful files = new Watchful(true);
    assertFalse(files.isEscortedInARun(bench.mount(files, "direct_io,noescorts").mountPoint()));
  }
}
