package shunt.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import com.sun.management.ThreadMXBean;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import shunt.Buffer;
import shunt.Handle;
import shunt.Mount;
import shunt.memory.MemoryFileSystem;

/** The read and write path. */
class BufferTest {
  @RegisterExtension final Workbench bench = new Workbench();

  @Test
  void aBufferIsUselessAfterItsCall() throws IOException {
    AtomicReference<Buffer> kept = new AtomicReference<>();
    AtomicReference<Throwable> onItsOwnThread = new AtomicReference<>();
    Handle keeping =
        new Handle() {
          @Override
          public void read(Buffer into, long offset) {
            kept.set(into);
          }

          @Override
          public void flush() {
            onItsOwnThread.set(
                assertThrows(IllegalStateException.class, () -> kept.get().putZeros(1)));
          }
        };
    Mount mount = bench.mount(FlatFiles.servedBy(keeping), "direct_io,workers=1");
    sh(mount.mountPoint(), "cat f");
    assertNotNull(onItsOwnThread.get());
    mount.close();
    assertThrows(IllegalStateException.class, () -> kept.get().get(new byte[1], 0, 1));
  }

  @Test
  void aBufferIsUselessOnAnotherThread() throws IOException {
    Handle delegating =
        (into, offset) -> {
          Throwable failure =
              CompletableFuture.supplyAsync(
                      () -> assertThrows(IllegalStateException.class, () -> into.putZeros(1)))
                  .join();
          Handle.of(failure.getClass().getSimpleName().getBytes(UTF_8)).read(into, offset);
        };
    assertEquals(
        "IllegalStateException",
        sh(bench.path(FlatFiles.servedBy(delegating), "direct_io"), "cat f"));
  }

  @Test
  void streamsAndByteBuffersMoveWhatFits() throws IOException {
    ByteArrayOutputStream written = new ByteArrayOutputStream();
    Handle mixed =
        new Handle() {
          @Override
          public void read(Buffer into, long offset) throws IOException {
            into.put(ByteBuffer.wrap("ab".getBytes(UTF_8)));
            into.putZeros(1);
            into.readFrom(new java.io.ByteArrayInputStream("cdefgh".getBytes(UTF_8)));
          }

          @Override
          public void write(Buffer data, long offset) throws IOException {
            ByteBuffer head = ByteBuffer.allocate(2);
            data.get(head);
            data.skip(1);
            data.writeTo(written);
            written.write(head.array());
          }
        };
    Path mount = bench.path(FlatFiles.servedBy(mixed), "direct_io");
    assertEquals(
        "b'ab\\x00cd' 5",
        python(mount, "f = os.open('f', os.O_RDWR); print(os.read(f, 5), os.write(f, b'12345'))"));
    assertEquals("4512", written.toString(UTF_8));
  }

  @Test
  void readsAndWritesMakeNoGarbage() throws IOException {
    Path mount = bench.path(MemoryFileSystem.create(), "direct_io,cache=exclusive,workers=1");
    int calls = 5000;
    ByteBuffer block = ByteBuffer.allocateDirect(8192);
    try (FileChannel file =
        FileChannel.open(
            mount.resolve("f"),
            StandardOpenOption.CREATE,
            StandardOpenOption.READ,
            StandardOpenOption.WRITE)) {
      long before = 0;
      for (int i = -100; i < calls; i++) {
        before = i == 0 ? allocatedByWorkers() : before;
        int length = block.capacity() - Math.floorMod(i, 50);
        assertEquals(length, file.write(block.clear().limit(length), 0));
        assertEquals(length, file.read(block.clear().limit(length), 0));
      }
      assertTrue(before > 0, "found no worker");
      long allocated = allocatedByWorkers() - before;
      // The smallest object has 16 bytes.
      assertTrue(allocated < calls, allocated + " bytes in " + 2 * calls + " calls");
    }
  }

  private static long allocatedByWorkers() {
    ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
    return Arrays.stream(threads.getThreadInfo(threads.getAllThreadIds()))
        .filter(thread -> thread != null && thread.getThreadName().startsWith("shunt-worker"))
        .mapToLong(thread -> threads.getThreadAllocatedBytes(thread.getThreadId()))
        .sum();
  }
}
