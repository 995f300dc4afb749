package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import shunt.tests.Workbench.Daemon;

@Tag("slow")
class AlluxioTest extends StoreContract {
  @Override
  Cluster start(Path home) throws IOException {
    Workbench.requireRoot(); // for the cluster's network namespace
    return Cluster.start("alluxio", home);
  }

  @Override
  List<String> prefix() {
    return List.of("nsenter", "--net=/proc/" + cluster.process().pid() + "/ns/net");
  }

  @Override
  String settings() {
    return "alluxio.user.hostname=localhost,alluxio.user.block.size.bytes.default=8MB,alluxio.user.file.writetype.default=MUST_CACHE";
  }

  /** A worker that has lost a block reads the store below by name. */
  @Test
  void aPersistedFileIsReadAndReplacedLikeAnyOther() throws Exception {
    for (String type : List.of("CACHE_THROUGH", "THROUGH")) {
      Daemon daemon =
          mount(Workbench.JAVA, "cache=none,alluxio.user.file.writetype.default=" + type);
      Path directory = daemon.mountPoint().resolve(here.getFileName());
      sh(directory, "seq 500000 > f; touch -d @86400 f");
      assertEquals("86400\n500000", sh(elsewhere, "stat -c %Y f; seq 500000 | cmp - f; tail -1 f"));
      python(directory, "with open('f', 'r+') as f: f.write('X')");
      assertEquals("X\n500000", sh(elsewhere, "head -1 f; tail -1 f"));
      daemon.terminate();
    }
  }
}
