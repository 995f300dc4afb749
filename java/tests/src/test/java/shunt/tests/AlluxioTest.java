package shunt.tests;

import java.util.List;

class AlluxioTest extends StoreContract {
  @Override
  String name() {
    Workbench.requireRoot(); // for the cluster's network namespace
    return "alluxio";
  }

  @Override
  List<String> prefix(Process cluster) {
    return List.of("nsenter", "--net=/proc/" + cluster.pid() + "/ns/net");
  }

  @Override
  String settings() {
    return "alluxio.user.hostname=localhost,alluxio.user.block.size.bytes.default=8MB,alluxio.user.file.writetype.default=MUST_CACHE";
  }
}
