package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import shunt.Mount;
import shunt.hadoop.StoreOptions;

/** Prefetching and the disk cache, judged by the requests that the store gets. */
class PrefetchTest extends RelayedS3 {
  private static final String IMMUTABLE = "ro,cache=exclusive";
  private static final String SHUFFLED = "md5sum $(ls | shuf --random-source=/bin/bash)";
  private static final StoreOptions LEAST_MEMORY = StoreOptions.DEFAULT.memory(16 << 20);

  /** The kernel may drop the pages of a file that was read at any time, and then asks again. */
  private void readAllBut(Path mount, String alreadyRead) throws Exception {
    String command = SHUFFLED.replace("ls", "ls | grep -Evx '" + alreadyRead + "'");
    assertEquals(sh(local, command), sh(mount, command));
  }

  @Test
  void aFewReadsFetchTheRestOfADirectoryOnce() throws Exception {
    putFiles(100, 3000, 1);
    Path mount = path(StoreOptions.DEFAULT, IMMUTABLE);
    sh(mount, "cat 1070 1005 > /dev/null");
    assertEquals(2, gets());
    sh(mount, "cat 1033 > /dev/null");
    bench.await(() -> gets() == 100);
    readAllBut(mount, "1070|1005|1033");
    assertEquals(100, gets());
    assertEquals(3, relay.count("HEAD .*/\\d+"));
    assertEquals(sh(local, SHUFFLED), sh(mount, SHUFFLED));
  }

  @Test
  void aDataSetLargerThanMemoryIsFetchedOnceAsRoomComesFree() throws Exception {
    putFiles(60, 500_000, 2);
    Path mount = path(LEAST_MEMORY, IMMUTABLE);
    sh(mount, "ls; cat 1000 1020 1040 > /dev/null");
    bench.await(() -> gets() > 10);
    Thread.sleep(300); // long enough for a prefetch without a bound to show
    assertTrue(gets() * 500_000 < 16 << 20, gets() + " files");
    readAllBut(mount, "1000|1020|1040");
    assertEquals(60, gets());
    assertEquals(sh(local, SHUFFLED), sh(mount, SHUFFLED));
  }

  @Test
  void noprefetchAsksOnlyForWhatIsRead() throws Exception {
    putFiles(20, 100, 3);
    sh(path(StoreOptions.DEFAULT.withoutPrefetch(), IMMUTABLE), "ls; cat 100* > /dev/null");
    unmountKeepingRequests();
    assertEquals(10, gets());
  }

  @Test
  void aLargeFileIsFetchedInParallelAndARandomReadIsSmall() throws Exception {
    putFiles(1, 20_000_000, 4);
    Path mount = path(StoreOptions.DEFAULT, IMMUTABLE);
    String peek = "dd if=1000 bs=4096 skip=3000 count=1 status=none | md5sum";
    assertEquals(sh(local, peek), sh(mount, peek));
    assertEquals(1, relay.count("GET .* bytes=12288000-12[23]\\d{5}"), relay.requests.toString());

    // Past the first block, no request is answered until a second is waiting too.
    CountDownLatch two = new CountDownLatch(2);
    AtomicBoolean alone = new AtomicBoolean();
    relay.gate =
        request -> {
          if (request.matches("GET .* bytes=[1-9].*")) {
            two.countDown();
            alone.compareAndSet(false, !two.await(60, TimeUnit.SECONDS));
          }
          return null;
        };
    assertEquals(sh(local, "md5sum 1000"), sh(mount, "md5sum 1000"));
    assertTrue(!alone.get() && gets() <= 22, relay.requests.toString());
  }

  @Test
  void whatWasPrefetchedIsNotServedOnceItHasChanged() throws Exception {
    putFiles(10, 3000, 5);
    Path auto = path(StoreOptions.DEFAULT, "");
    Path none = path(StoreOptions.DEFAULT, "cache=none");
    Mount exclusive = mount(StoreOptions.DEFAULT, IMMUTABLE);
    for (Path mount : new Path[] {auto, none, exclusive.mountPoint()}) {
      sh(mount, "cat 1000 1001 1002 > /dev/null");
    }
    bench.await(() -> gets() >= 30);
    putFiles(10, 3000, 6);
    String expected = sh(local, "md5sum *");
    assertEquals(expected, sh(none, "md5sum *"));
    Thread.sleep(1000);
    assertEquals(expected, sh(auto, "md5sum *"));
    sh(local, "ls").lines().forEach(name -> exclusive.invalidate("/" + name));
    assertEquals(expected, sh(exclusive.mountPoint(), "md5sum *"));
  }

  /** The kernel must not keep for a further second what the prefetcher has had for most of one. */
  @Test
  void attributesExpireFromWhenTheStoreGaveThem() throws Exception {
    putFiles(10, 3000, 7);
    Path mount = path(StoreOptions.DEFAULT, "");
    sh(mount, "ls; cat 1000 1001 1002 > /dev/null");
    bench.await(() -> gets() == 10);
    Files.writeString(local.resolve("1009"), "new");
    s3.curl(local, "-T 1009", prefix + "/");
    assertEquals("3", sh(mount, "sleep 0.5; stat 1009 > /dev/null; sleep 0.5; stat -c %s 1009"));
  }

  @Test
  void aLongListingLooksAhead() throws Exception {
    putFiles(30, 10, 8);
    python(path(StoreOptions.DEFAULT, IMMUTABLE), "for name in os.listdir()[:5]: os.stat(name)");
    bench.await(() -> relay.count("HEAD .*/\\d+") == 30);
    assertEquals(0, gets());
  }

  @Test
  void theDiskCacheOutlivesItsMountAndNoticesChangesAndDamage() throws Exception {
    putFiles(6, 1_500_000, 9);
    Path cache = bench.directory().resolve("new");
    StoreOptions options = StoreOptions.DEFAULT.diskCache(cache, 100 << 20);
    assertEquals(sh(local, "md5sum *"), sh(path(options, IMMUTABLE), "md5sum *"));
    assertTrue(
        assertThrows(IOException.class, () -> open(options))
            .getMessage()
            .endsWith("in use by another mount"));
    assertEquals("700", sh(cache, "stat -c %a *"));
    unmount();

    assertEquals(sh(local, "md5sum *"), sh(path(options, ""), "md5sum *"));
    assertEquals(0, gets());
    unmount();

    putFiles(1, 1_500_000, 10);
    assertEquals(sh(local, "md5sum *"), sh(path(options, IMMUTABLE), "md5sum *"));
    assertEquals(gets(), relay.count("GET .*/1000 .*"));
    unmount();

    sh(
        cache,
        "for f in */[0-7]*; do truncate -s 9 $f; done; for f in */[89a-f]*; do printf rot 1<> $f;"
            + " done");
    assertEquals(sh(local, "md5sum *"), sh(path(options, IMMUTABLE), "md5sum *"));
  }

  @Test
  void theDiskCacheKeepsItsBoundAndTouchesNothingElse() throws Exception {
    putFiles(30, 400_000, 11);
    Path cache = bench.directory();
    sh(cache, "echo mine > other");
    for (int bound : new int[] {4 << 20, 1 << 20}) {
      assertEquals(
          sh(local, SHUFFLED), sh(path(LEAST_MEMORY.diskCache(cache, bound), IMMUTABLE), SHUFFLED));
      unmount();
      long used = Long.parseLong(sh(cache, "du -sB1 shunt-blocks | cut -f1"));
      assertTrue(bound / 2 < used && used <= bound, used + " of " + bound);
    }
    assertEquals("mine", sh(cache, "cat other"));
  }
}
