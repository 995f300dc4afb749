package shunt.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.nio.file.Path;
import java.util.Set;
import java.util.concurrent.BrokenBarrierException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import shunt.Caller;
import shunt.Handle;
import shunt.memory.MemoryFileSystem;

/** Threads, callers, and names that change under them. */
class ConcurrencyTest {
  @RegisterExtension final Workbench bench = new Workbench();

  /** A fixed pool of ten would starve a slow backend, and one that churns attaches for ever. */
  @Test
  void manySlowCallersAreServedAtOnceByThreadsThatStay() throws IOException {
    int callers = 128;
    CyclicBarrier everybody = new CyclicBarrier(callers);
    Set<Thread> workers = ConcurrentHashMap.newKeySet();
    Handle slow =
        (into, offset) -> {
          workers.add(Thread.currentThread());
          try {
            everybody.await(60, TimeUnit.SECONDS);
          } catch (InterruptedException | BrokenBarrierException | TimeoutException e) {
            throw new IOException(e);
          }
          into.putZeros(1);
        };
    Path mount = bench.path(FlatFiles.servedBy(slow), "direct_io");
    assertEquals(
        "1280",
        python(
            mount,
            """
            from concurrent.futures import ThreadPoolExecutor
            def call(_): return len(os.pread(file, 1, 0))
            file = os.open("f", os.O_RDONLY)
            print(sum(ThreadPoolExecutor(128).map(call, range(1280))))
            """));
    assertTrue(workers.stream().allMatch(Thread::isAlive));
    assertTrue(workers.size() < 2 * callers, workers.size() + " threads");
  }

  @Test
  void aCallKnowsItsCaller() throws IOException {
    Workbench.requireRoot();
    Handle who =
        (into, offset) -> {
          Caller caller = Caller.current();
          Handle.of((caller.uid() + " " + caller.gid() + " " + caller.pid()).getBytes(UTF_8))
              .read(into, offset);
        };
    Path mount = bench.path(FlatFiles.servedBy(who), "allow_other,direct_io");
    String[] lines =
        sh(mount, "echo $$; exec setpriv --reuid 123 --regid 456 --clear-groups cat f")
            .split("\n", -1);
    assertEquals("123 456 " + lines[0], lines[1]);
    assertThrows(IllegalStateException.class, Caller::current);
  }

  @Test
  void aFileThatIsReplacedIsReadWholeOldOrNew() throws IOException {
    assertEquals(
        "set()",
        python(
            bench.path(MemoryFileSystem.create(), "cache=exclusive"),
            """
            import threading
            def replace(size):
                with open("new", "w") as file: file.write(f"{size:04}" * size)
                os.rename("new", "f")
            def read():
                while writer.is_alive():
                    try: text = open("f").read()
                    except OSError as error: wrong.add(error.errno); continue
                    if text != text[:4] * int(text[:4]): wrong.add(len(text))
            replace(1); wrong = set()
            writer = threading.Thread(target=lambda: [replace(1 + i * 37 % 2000) for i in range(1500)])
            readers = [threading.Thread(target=read) for _ in range(3)]
            for thread in [writer, *readers]: thread.start()
            for thread in readers: thread.join()
            print(wrong)
            """));
  }

  @Test
  void filesStayUsableWhileTheirDirectoryMoves() throws IOException {
    assertEquals(
        "2000",
        python(
            bench.path(MemoryFileSystem.create(), "cache=none"),
            """
            import threading
            os.makedirs("a/deep"); deep = os.open("a/deep", os.O_RDONLY)
            def move():
                while True: os.rename("a", "b"); os.rename("b", "a")
            threading.Thread(target=move, daemon=True).start()
            for i in range(2000): os.close(os.open(str(i), os.O_CREAT, dir_fd=deep))
            print(len(os.listdir(deep)))
            """));
  }
}
