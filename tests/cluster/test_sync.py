"""`--sync`, with each kind of server address."""

import signal
import subprocess
from pathlib import Path

import harness
from harness import SHUNT, eventually, free_port
from servers import PASSWORD, Redis

LOGIN = f":{PASSWORD}@"


class Sync(harness.TwoHosts):
    def connect(self, url: str) -> None:
        """Open a file on both hosts."""
        self.a.options = self.b.options = ["--sync", url]
        self.writer, self.reader = self.a.program(), self.b.program()
        self.written, self.read, self.text = self.writer.open(), self.reader.open(), b""

    def write(self) -> None:
        self.writer.write(self.written, b"more ", len(self.text))
        self.text += b"more "

    def is_seen(self) -> bool:
        self.write()
        return bool(self.reader.read(self.read) == self.text)

    def assert_synced(self) -> None:
        for _ in range(4):
            self.assertTrue(self.is_seen(), self.b.messages())
            self.write()
            self.assertEqual(self.reader(f"os.fstat({self.read}).st_size"), len(self.text))
            self.write()
            self.assertEqual(self.reader("os.stat('f').st_size"), len(self.text))

    def assert_close_to_open(self, message: str) -> None:
        self.is_seen()
        self.writer.end()
        self.assertEqual(self.reader.read(self.reader.open()), self.text)
        # A job's messages are all out once it has ended.
        self.reader.end()
        self.assertRegex(self.b.messages(), f"{message}.*falling back to close-to-open")
        self.assertNotIn(PASSWORD, self.a.messages() + self.b.messages())

    def test_a_password_works_and_is_in_no_process_list(self) -> None:
        self.connect(f"redis://{LOGIN}{Redis(self, f'requirepass {PASSWORD}').address}")
        self.assert_synced()
        lines = b"".join(Path(f"/proc/{process}/cmdline").read_bytes() for process in self.a.processes())
        self.assertIn(b"redis://*", lines)
        self.assertNotIn(PASSWORD.encode(), lines)
        self.assertEqual(self.a.messages() + self.b.messages(), "")

    def test_the_address_may_be_in_a_file_or_the_environment(self) -> None:
        url = f"redis://{LOGIN}{Redis(self, f'requirepass {PASSWORD}').address}"
        (self.scratch / "address").write_text(f"{url}\n")
        self.connect(f"@{self.scratch}/address")
        self.write()
        third = harness.Host("c", self.b.store, self.scratch / "c.messages")
        third.variables["SHUNT_SYNC"] = url
        self.assertEqual(third.sh("cat f"), "more ")

    def test_tls(self) -> None:
        key, certificate = self.scratch / "key", self.scratch / "certificate"
        request = f"""openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout {key} -out {certificate}
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"""
        subprocess.run(request.split(), check=True, capture_output=True)
        redis = Redis(self, f"tls-key-file {key}", f"tls-cert-file {certificate}", "tls-auth-clients no", is_tls=True)
        self.a.shunt("run", ".", "--sync", f"rediss://{redis.address}", "--", "true")
        self.assertIn("certificate", self.a.messages())
        eventually(lambda: not self.a.processes())
        for host in self.hosts:
            host.variables["SSL_CERT_FILE"] = str(certificate)
        self.connect(f"rediss://{redis.address}")
        self.assert_synced()

    def test_sentinel(self) -> None:
        master = Redis(self, f"requirepass {PASSWORD}")
        watch = [f"sentinel monitor main 127.0.0.1 {master.port} 1", f"sentinel auth-pass main {PASSWORD}"]
        sentinel = Redis(self, *watch, is_sentinel=True)
        with_password = Redis(self, *watch, f"requirepass {PASSWORD}", is_sentinel=True)
        self.connect(f"redis+sentinel://{LOGIN}{sentinel.address},{with_password.address}/main")
        self.assert_synced()
        sentinel.stop()
        master.stop()
        master.start()
        self.assert_synced()

    def test_cluster(self) -> None:
        buses = [free_port(), free_port()]
        nodes = [Redis(self, "cluster-enabled yes", f"cluster-port {bus}") for bus in buses]
        nodes[0].ask("cluster", "addslotsrange", 0, 8191)
        nodes[1].ask("cluster", "addslotsrange", 8192, 16383)
        nodes[0].ask("cluster", "meet", "127.0.0.1", nodes[1].port, buses[1])
        eventually(lambda: all("cluster_state:ok" in node.ask("cluster", "info") for node in nodes))
        self.connect(f"redis+cluster://{nodes[0].address},{nodes[1].address}")
        self.assert_synced()

    def test_a_server_that_is_down_and_comes_back(self) -> None:
        redis = Redis(self)
        redis.stop()
        self.connect(f"redis://{redis.address}")
        redis.start()
        eventually(lambda: all(self.is_seen() for _ in range(3)))
        redis.stop()
        self.assert_close_to_open(f"cannot use the server at {redis.address}")

    def test_a_wrong_password(self) -> None:
        self.connect(f"redis://{LOGIN}{Redis(self, 'requirepass other').address}")
        self.assert_close_to_open("(?i:authentication|invalid username-password)")

    def test_a_malformed_address_stops_the_command(self) -> None:
        command = self.a.spawn(SHUNT, "run", ".", "--sync", f"redis://{LOGIN}host:port", "--", "echo", "ran")
        self.assertEqual(command.communicate()[0], "")
        self.assertNotEqual(command.returncode, 0)
        self.assertIn("the address is malformed", self.a.messages())
        self.assertNotIn(PASSWORD, self.a.messages())

    def test_a_paused_host_is_named_and_heard_again(self) -> None:
        self.connect(f"redis://{Redis(self).address}")
        self.assert_synced()
        self.a.signal(signal.SIGSTOP)
        eventually(lambda: self.reader.read(self.read) == self.text and "host a does not answer" in self.b.messages())
        self.a.signal(signal.SIGCONT)
        eventually(lambda: all(self.is_seen() for _ in range(3)))

    def test_another_keeper_steps_in(self) -> None:
        url = f"redis://{Redis(self).address}"
        self.a.options = self.b.options = ["--sync", url]
        first = [host.program() for host in self.hosts]
        self.connect(url)
        self.assert_synced()
        for program in first:
            program.end()
        self.assert_synced()
