"""Hosts, the programs that run on them, and the CephFS that they share."""

import ast
import atexit
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import unittest
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

REPOSITORY = Path(__file__).resolve().parents[2]
SHUNT = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")).resolve() / "debug/shunt"
SHUNT = Path(os.environ.get("SHUNT", SHUNT))
PYTHON = [sys.executable, "-B", "-S"]
WATCHDOG_SECONDS = int(os.environ.get("SHUNT_TEST_SECONDS", "300"))

# Runs each line that it is given, and answers with its value or its error.
INTERPRETER = """
import fcntl, hashlib, os, random, sys
for line in sys.stdin:
    try:
        answer = eval(line)
    except OSError as error:
        answer = error.strerror
    print(repr(answer), flush=True)
"""


def need(condition: object, what: str) -> None:
    """Skip the test loudly, or fail it in CI."""
    if not condition:
        assert os.environ.get("CI") != "true", f"this test needs {what}"
        print(f"SKIPPED: needs {what}", file=sys.stderr)
        raise unittest.SkipTest(f"needs {what}")


# For what CI has no time for.
slow = unittest.skipUnless(os.environ.get("SHUNT_TEST_ALL"), "scripts/check-hosts runs it")


def eventually(condition: Callable[[], object], seconds: float = 120, explain: Callable[[], str] = str) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"it never happened\n{explain()}"
        time.sleep(0.02)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Ceph:
    """One cluster with two clients, for all tests. SHUNT_TEST_CEPH names one that scripts/cephfs.sh has started."""

    def __init__(self) -> None:
        running = os.environ.get("SHUNT_TEST_CEPH")
        self.directory = Path(running or tempfile.mkdtemp(prefix="ceph-"))
        if not running:
            atexit.register(self.remove)
            self.control("up", 2, CEPHFS_PORT=str(free_port()))
        self.mounts = [self.directory / "mnt/1", self.directory / "mnt/2"]

    def control(self, verb: str, *numbers: int, **variables: str) -> None:
        command = [str(REPOSITORY / "scripts/cephfs.sh"), verb, str(self.directory), *map(str, numbers)]
        subprocess.run(command, env=os.environ | variables, check=True, stdout=subprocess.DEVNULL)

    def client(self, number: int) -> int:
        return int((self.directory / f"run/client{number}.pid").read_text())

    def remove(self) -> None:
        self.control("down")
        shutil.rmtree(self.directory)


@cache
def ceph() -> Ceph:
    need(os.geteuid() == 0 and Path("/dev/fuse").exists() and shutil.which("ceph-fuse"), "root, /dev/fuse and Ceph")
    return Ceph()


class Program:
    """A Python interpreter under `shunt run`. Calling it evaluates an expression there."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdin and process.stdout
        self.process, self.input, self.output = process, process.stdin, process.stdout
        self("0")

    def __call__(self, expression: str) -> Any:
        self.begin(expression)
        return self.answer()

    def begin(self, expression: str) -> None:
        print(expression, file=self.input, flush=True)

    def answer(self) -> Any:
        return ast.literal_eval(self.output.readline())

    def open(self, name: str = "f", flags: int = 0) -> int:
        descriptor = self(f"os.open({name!r}, {os.O_RDWR | os.O_CREAT | flags}, 0o644)")
        assert isinstance(descriptor, int), descriptor
        return descriptor

    def write(self, descriptor: int, data: bytes, offset: int = 0) -> None:
        assert self(f"os.pwrite({descriptor}, {data!r}, {offset})") == len(data)

    def read(self, descriptor: int) -> Any:
        return self(f"os.pread({descriptor}, 1 << 20, 0)")

    def end(self) -> None:
        self.input.close()
        assert self.process.wait() == 0


class Host:
    """A name, and the store as it sees it. All that it starts is known by a mark in the environment."""

    def __init__(self, name: str, store: Path, messages: Path) -> None:
        self.name, self.store, self.messages_path = name, store, messages
        self.mark = str(uuid.uuid4())
        self.variables = {"SHUNT_TEST_MARK": self.mark, "SHUNT_HOST": name}
        self.options = ["--keep-logs"]
        # What enters the host's namespaces.
        self.prefix: list[str] = []
        # If set, programs go through this `log` mount, not through `shunt run`.
        self.mountpoint: Path | None = None
        self.started: list[subprocess.Popen[str]] = []

    def spawn(self, *command: str | Path) -> "subprocess.Popen[str]":
        with self.messages_path.open("a") as messages:
            pipe, variables = subprocess.PIPE, os.environ | self.variables
            self.started.append(
                subprocess.Popen(
                    [*self.prefix, *command],
                    stdin=pipe,
                    stdout=pipe,
                    stderr=messages,
                    text=True,
                    env=variables,
                    cwd=self.store,
                )
            )
        return self.started[-1]

    def run(self, *command: str | Path) -> "subprocess.Popen[str]":
        if self.mountpoint:
            return self.spawn("env", "-C", self.mountpoint, *command)
        return self.spawn(SHUNT, "run", self.store, *self.options, "--", *command)

    def program(self) -> Program:
        return Program(self.run(*PYTHON, "-c", INTERPRETER))

    def output_of(self, process: "subprocess.Popen[str]") -> str:
        output, _ = process.communicate()
        assert process.returncode == 0, f"{process.args!r} failed:\n{output}{self.messages()}"
        return output

    def sh(self, script: str) -> str:
        return self.output_of(self.run("bash", "-euc", script))

    def shunt(self, *arguments: str | Path) -> str:
        return self.output_of(self.spawn(SHUNT, *arguments))

    def messages(self) -> str:
        return self.messages_path.read_text() if self.messages_path.exists() else ""

    def processes(self) -> list[int]:
        def is_ours(process: Path) -> bool:
            try:
                return self.mark.encode() in (process / "environ").read_bytes()
            except OSError:
                return False

        return [int(process.name) for process in Path("/proc").glob("[0-9]*") if is_ours(process)]

    def describe(self) -> str:
        """Where each thread is, for a test that hangs."""
        lines = [self.messages()]
        for task in (task for process in self.processes() for task in Path(f"/proc/{process}/task").glob("*")):
            with suppress(OSError):
                lines.append(" ".join((task / name).read_text().strip()[:60] for name in ["comm", "wchan", "syscall"]))
        return "\n".join(lines)

    def signal(self, number: int) -> int:
        """Signal the programs and all of Shunt's processes. Return how many there were."""
        processes = self.processes()
        for process in processes:
            with suppress(ProcessLookupError):
                os.kill(process, number)
        return len(processes)

    def kill(self) -> None:
        # Stopped first, so that no keeper gets to tidy up after the others.
        self.signal(signal.SIGSTOP)
        eventually(lambda: self.signal(signal.SIGKILL) == 0)
        while self.started:
            process = self.started.pop()
            process.wait()
            pipes: list[IO[str] | None] = [process.stdin, process.stdout]
            for pipe in filter(None, pipes):
                with suppress(BrokenPipeError):
                    pipe.close()


class TwoHosts(unittest.TestCase):
    """Hosts `a` and `b`, on one local directory unless a subclass says otherwise."""

    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        paths = self.stores()
        self.hosts = [Host(name, path, self.scratch / f"{name}.messages") for name, path in zip("ab", paths)]
        self.a, self.b = self.hosts
        watchdog = threading.Timer(WATCHDOG_SECONDS, self.abort)
        watchdog.start()
        self.addCleanup(watchdog.cancel)
        for host in self.hosts:
            self.addCleanup(host.kill)

    def stores(self) -> list[Path]:
        (self.scratch / "store").mkdir()
        return [self.scratch / "store"] * 2

    def abort(self) -> None:
        print(f"{self.id()} hangs", *(host.describe() for host in self.hosts), sep="\n", file=sys.stderr)
        for host in self.hosts:
            host.signal(signal.SIGKILL)

    def mount(self, host: Host) -> None:
        need(os.geteuid() == 0 and Path("/dev/fuse").exists(), "root and /dev/fuse")
        host.mountpoint = self.scratch / f"{host.name}.mount"
        host.mountpoint.mkdir()
        host.spawn(SHUNT, "mount", "log", "-f", host.store, host.mountpoint)
        eventually(host.mountpoint.is_mount)
        self.addCleanup(subprocess.run, ["umount", "-cfl", host.mountpoint], check=True)

    def use(self, *options: str) -> None:
        self.a.options = self.b.options = list(options)

    def contents(self, host: Host, name: str) -> bytes:
        """What a program outside Shunt reads on `host`."""
        list(host.store.iterdir())
        return (host.store / name).read_bytes() if (host.store / name).exists() else b""

    def logs(self) -> list[Path]:
        return list(self.a.store.glob(".shunt/*/hosts/*/files/*"))

    def assert_logged(self, name: str) -> None:
        self.assertIn(b"shunt", (self.a.store / name).read_bytes()[:4096].lower())


class OnCeph(TwoHosts):
    """Each host has a client of its own, and so sees the store at another path."""

    def stores(self) -> list[Path]:
        name = Path(tempfile.mkdtemp(dir=ceph().mounts[0])).name
        return [mount / name for mount in ceph().mounts]

    def abort(self) -> None:
        # Only this frees a process that is stuck in a client.
        ceph().control("down")
        super().abort()


class OnNfs(TwoHosts):
    """Each host has a client of its own. These run only inside scripts/nfs.sh."""

    def setUp(self) -> None:
        if "NFS_A" not in os.environ:
            self.skipTest("scripts/check-hosts runs it")
        super().setUp()
        for host in self.hosts:
            del host.variables["SHUNT_HOST"]
            host.prefix = ["on", host.name]

    def stores(self) -> list[Path]:
        name = Path(tempfile.mkdtemp(dir=os.environ["NFS_EXPORT"])).name
        paths = [Path(os.environ[variable], name) for variable in ["NFS_A", "NFS_B"]]
        for path in paths:
            list(path.parent.iterdir())
        return paths


class OnNetworks(TwoHosts):
    """Each host has a network of its own, with one wire between them, and a monotonic clock of its own."""

    def setUp(self) -> None:
        need(os.geteuid() == 0 and shutil.which("ip"), "root and iproute2")
        self.networks = [f"shunt-{uuid.uuid4().hex[:8]}" for _ in "ab"]
        for network in self.networks:
            self.ip(f"netns add {network}")
            self.addCleanup(self.ip, f"netns delete {network}")
        super().setUp()
        self.ip(f"-n {self.networks[0]} link add wire type veth peer wire netns {self.networks[1]}")
        for number, (host, network) in enumerate(zip(self.hosts, self.networks), 1):
            self.ip(f"-n {network} address add 192.0.2.{number}/24 dev wire")
            self.ip(f"-n {network} link set lo up")
            host.prefix = ["nsenter", f"--net=/run/netns/{network}", "unshare", "-T", f"--monotonic={3600 * number}"]
        self.set_wire("up")

    def ip(self, arguments: str) -> None:
        subprocess.run(["ip", *arguments.split()], check=True)

    def set_wire(self, state: str) -> None:
        for network in self.networks:
            self.ip(f"-n {network} link set wire {state}")
