package shunt.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static shunt.tests.Workbench.python;
import static shunt.tests.Workbench.sh;

import java.util.List;
import org.junit.jupiter.api.Test;

class HdfsTest extends StoreContract {
  @Override
  String name() {
    return "hdfs";
  }

  @Override
  List<String> prefix(Process cluster) {
    return List.of();
  }

  @Override
  String settings() {
    return "dfs.replication=1,dfs.blocksize=8m";
  }

  @Test
  void anExceededQuotaIsEdquotAtClose() {
    assertEquals(
        "1\nEDQUOT",
        python(
            writer.mountPoint(),
            "f = os.open('small/f', os.O_CREAT | os.O_WRONLY); attempt(os.write, f, b'x');"
                + " attempt(os.close, f)"));
  }

  @Test
  void aTimeSetBeforeCloseIsKept() {
    sh(here, "echo x > f; touch -d @86400 f; cp -p f kept");
    assertEquals("86400", sh(elsewhere, "stat -c %Y kept"));
  }

  @Test
  void aNameThatHdfsForbidsIsEinval() {
    assertEquals("EINVAL", python(here, "attempt(os.mkdir, 'a:b')"));
  }
}
