"""How hosts reach each other: directly, through each kind of server of `--sync`, or not at all."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import harness
from harness import SHUNT, eventually, free_port
from servers import PASSWORD, Redis

LOGIN = f":{PASSWORD}@"


class Pair(harness.TwoHosts):
    def connect(self, *options: str) -> None:
        """Open a file on both hosts."""
        self.use("--keep-logs", *options)
        self.writer = self.a.program()
        self.written = self.writer.open()
        self.reader = self.b.program()
        self.read, self.text = self.reader.open(), b""

    def write(self) -> None:
        self.writer.write(self.written, b"more ", len(self.text))
        self.text += b"more "

    def assert_seen(self) -> None:
        for _ in range(3):
            self.write()
            self.assertEqual(self.reader.read(self.read), self.text, self.b.messages())
            self.write()
            self.assertEqual(self.reader("os.stat('f').st_size"), len(self.text))

    def doctor(self) -> str:
        return self.b.spawn(SHUNT, "doctor", ".").communicate()[0]

    def messages(self) -> str:
        return self.a.messages() + self.b.messages()


class Sync(Pair):
    def assert_through(self, server: Redis, url: str) -> None:
        self.connect("--sync", url)
        self.assert_seen()
        self.assertRegex(
            self.doctor(), f"reach each other: 2, with a as their arbiter, at the server at .*{server.port}"
        )

    def test_a_password_works_and_is_in_no_process_list_or_environment(self) -> None:
        redis = Redis(self, f"requirepass {PASSWORD}")
        self.assert_through(redis, f"redis://{LOGIN}{redis.address}")
        lines = b"".join(Path(f"/proc/{process}/cmdline").read_bytes() for process in self.a.processes())
        self.assertIn(b"redis://*", lines)
        self.assertNotIn(PASSWORD, lines.decode() + self.writer("repr(os.environ)"))
        self.assertEqual(self.messages(), "")

    def test_the_address_may_be_in_a_file_or_the_environment(self) -> None:
        redis = Redis(self, f"requirepass {PASSWORD}")
        (self.scratch / "address").write_text(f"redis://{LOGIN}{redis.address}\n")
        self.assert_through(redis, f"@{self.scratch}/address")
        third = harness.Host("c", self.b.store, self.scratch / "c.messages")
        third.variables["SHUNT_SYNC"] = f"redis://{LOGIN}{redis.address}"
        self.assertIn("at the server", third.sh(f"SHUNT_HOST=d {SHUNT} doctor . || true"))

    def test_tls(self) -> None:
        key, certificate = self.scratch / "key", self.scratch / "certificate"
        request = f"""openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout {key} -out {certificate}
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"""
        subprocess.run(request.split(), check=True, capture_output=True)
        redis = Redis(self, f"tls-key-file {key}", f"tls-cert-file {certificate}", "tls-auth-clients no", is_tls=True)
        self.a.shunt("run", ".", "--sync", f"rediss://{redis.address}", "--", "true")
        self.assertIn("certificate", self.a.messages())
        for host in self.hosts:
            host.variables["SSL_CERT_FILE"] = str(certificate)
        self.assert_through(redis, f"rediss://{redis.address}")

    def test_sentinel(self) -> None:
        master = Redis(self, f"requirepass {PASSWORD}")
        watch = [f"sentinel monitor main 127.0.0.1 {master.port} 1", f"sentinel auth-pass main {PASSWORD}"]
        sentinel = Redis(self, *watch, is_sentinel=True)
        with_password = Redis(self, *watch, f"requirepass {PASSWORD}", is_sentinel=True)
        sentinel.stop()
        self.assert_through(with_password, f"redis+sentinel://{LOGIN}{sentinel.address},{with_password.address}/main")

    def test_cluster(self) -> None:
        buses = [free_port(), free_port()]
        nodes = [Redis(self, "cluster-enabled yes", f"cluster-port {bus}") for bus in buses]
        nodes[0].ask("cluster", "addslotsrange", 0, 8191)
        nodes[1].ask("cluster", "addslotsrange", 8192, 16383)
        nodes[0].ask("cluster", "meet", "127.0.0.1", nodes[1].port, buses[1])
        eventually(lambda: all("cluster_state:ok" in node.ask("cluster", "info") for node in nodes))
        self.assert_through(nodes[0], f"redis+cluster://{nodes[0].address},{nodes[1].address}")

    def test_a_wrong_password_leaves_the_direct_way(self) -> None:
        self.connect("--sync", f"redis://{LOGIN}{Redis(self, 'requirepass other').address}")
        self.assert_seen()
        self.assertRegex(self.b.messages(), "(?i:authentication|invalid username-password).*directly")
        self.assertNotIn(PASSWORD, self.messages())

    def test_a_malformed_address_stops_the_command(self) -> None:
        command = self.a.spawn(SHUNT, "run", ".", "--sync", f"redis://{LOGIN}host:port", "--", "echo", "ran")
        self.assertEqual(command.communicate()[0], "")
        self.assertNotEqual(command.returncode, 0)
        self.assertIn("the address is malformed", self.a.messages())
        self.assertNotIn(PASSWORD, self.a.messages())


class Direct(Pair):
    def test_another_keeper_steps_in(self) -> None:
        first = [host.program() for host in self.hosts]
        self.connect()
        self.assert_seen()
        for program in first:
            program.end()
        self.assert_seen()

    def test_a_program_whose_keepers_are_all_killed_goes_on(self) -> None:
        self.connect()
        self.assert_seen()
        keepers = set(self.a.processes()) - {self.writer("os.getpid()")}
        for number in [signal.SIGSTOP, signal.SIGKILL]:
            for process in keepers:
                os.kill(process, number)
        for _ in range(3):
            self.write()
            self.assertEqual(self.reader.read(self.reader.open()), self.text)
        self.assertIn("no keeper any more", self.a.messages())

    def test_a_caller_without_the_secret_gets_nothing(self) -> None:
        self.connect()
        [term] = self.a.store.glob(".shunt/*/keepers/terms/*")
        [address] = json.loads(os.readlink(term))["addresses"]
        host, port = address.split(":")
        self.assertEqual(host, "127.0.0.1")
        for bytes_sent in [b"\x30\0" + bytes(48), b"GET / HTTP/1.0\r\n\r\n", b""]:
            with socket.create_connection((host, int(port))) as caller:
                caller.sendall(bytes_sent)
                self.assertEqual(caller.recv(100), b"")
        self.assert_seen()


class Apart(harness.OnNetworks, Pair):
    def test_without_a_way_files_stay_plain_and_one_message_says_why(self) -> None:
        self.a.sh("printf more >logged")
        self.set_wire("down")
        # The second host to come takes over, and so it is the first that is stranded.
        self.connect()
        eventually(lambda: "use --sync" in self.messages())
        self.assert_seen()
        self.writer.write(self.writer.open("new"), b"plain")
        self.assertEqual((self.a.store / "new").read_bytes(), b"plain")
        self.assertIn("no   the hosts reach each other", self.doctor())
        self.assertEqual(self.messages().count("use --sync"), 1, self.messages())

    def test_a_server_carries_rights_and_strides_and_may_restart(self) -> None:
        self.set_wire("down")
        redis = Redis(self, f"unixsocket {self.scratch}/socket")
        self.connect("--sync", f"redis+unix://{self.scratch}/socket")
        self.assert_seen()
        self.use("--eager", *self.a.options[1:])
        ranks = [(rank, rank.open("g")) for rank in [self.a.program(), self.b.program()]]
        for place, (rank, file) in enumerate(ranks):
            rank.begin(f"sum(os.pwrite({file}, b'{place}' * 1000, 1000 * at) for at in range({place}, 6000, 2))")
        for rank, _ in ranks:
            rank.answer()
            rank.end()
        self.assertTrue((self.a.store / "g").read_bytes() == (b"0" * 1000 + b"1" * 1000) * 3000)
        self.assertEqual(self.messages(), "")
        redis.stop()
        redis.start()
        self.assert_seen()


del Pair
