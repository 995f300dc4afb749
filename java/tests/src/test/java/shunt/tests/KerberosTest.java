package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import shunt.tests.Workbench.Daemon;
import shunt.tests.Workbench.Outcome;

/** HDFS with a KDC. A client drops its idle connection at once, so each step needs a ticket. */
@Tag("cluster")
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class KerberosTest {
  private static final int TICKET_SECONDS = 8;
  private static final String SETTINGS =
      "cache=none,dfs.replication=1,dfs.namenode.kerberos.principal=hdfs/localhost@EXAMPLE.COM"
          + ",dfs.data.transfer.protection=authentication,hadoop.security.authentication=kerberos"
          + ",ipc.client.connection.maxidletime=200,hadoop.kerberos.min.seconds.before.relogin=0";

  private final Workbench bench = new Workbench();
  private Cluster cluster;
  private String environment;

  @BeforeAll
  void startCluster() throws Exception {
    bench.start();
    cluster = Cluster.start("hdfs", bench.directory(), "-Dkerberos=true");
    Path shortTickets = cluster.home().resolve("client.conf");
    Files.writeString(
        shortTickets,
        Files.readString(cluster.home().resolve("krb5.conf"))
            .replace(
                "[libdefaults]",
                "[libdefaults]\n dns_lookup_kdc = false\n ticket_lifetime = "
                    + TICKET_SECONDS
                    + "s"));
    environment =
        "env KRB5_CONFIG=" + shortTickets + " KRB5CCNAME=FILE:" + cluster.home() + "/tickets";
  }

  @AfterAll
  void stopCluster() throws Exception {
    try (Cluster last = cluster) {
      bench.finish();
    }
  }

  @BeforeEach
  void wind() {
    bench.windWatchdog();
  }

  private Daemon mount(Path java, String options) throws Exception {
    return bench.cli(
        List.of((environment + " " + java).split(" ", -1)), cluster.address(), SETTINGS + options);
  }

  private static void outliveTicket() throws InterruptedException {
    Thread.sleep((TICKET_SECONDS + 1) * 1000);
  }

  @Test
  void aKeytabRenewsItsTicket() throws Exception {
    Path mount =
        mount(Workbench.NEWEST_JAVA, ",principal=user,keytab=" + cluster.home() + "/user.keytab")
            .mountPoint();
    sh(mount, "echo before > keytab");
    assertEquals("EACCES", python(mount, "attempt(os.mkdir, 'small/not-ours')"));
    outliveTicket();
    assertEquals("before\nafter", sh(mount, "echo after >> keytab; cat keytab"));
  }

  @Test
  @Tag("slow")
  void theTicketOfKinitServesUntilItExpiresAndTheNextIsTakenUp() throws Exception {
    Workbench.require(Workbench.run(cluster.home(), "command -v kinit").status() == 0, "kinit");
    Outcome refused =
        bench.command(environment, "mount " + cluster.address() + " . -o " + SETTINGS);
    assertTrue(refused.status() == 1 && refused.output().contains("kinit"), refused.output());

    String kinit = environment + " kinit -k -t user.keytab -l ";
    sh(cluster.home(), kinit + "40s user");
    Path mount = mount(Workbench.JAVA, "").mountPoint();
    sh(mount, "echo before > cache");
    bench.await(
        () -> Workbench.run(cluster.home(), "sleep 1; cat " + mount + "/cache").status() != 0);
    sh(cluster.home(), kinit + "1h user");
    assertEquals("before\nafter", sh(mount, "echo after >> cache; cat cache"));
  }
}
