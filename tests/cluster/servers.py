"""Redis on loopback."""

import shutil
import socket
import subprocess
import tempfile
import unittest

from harness import eventually, free_port, need

PASSWORD = "hunter2"


class Redis:
    def __init__(self, test: unittest.TestCase, *lines: str, is_sentinel: bool = False, is_tls: bool = False) -> None:
        need(shutil.which("redis-server"), "redis-server")
        self.directory, self.port = test.enterContext(tempfile.TemporaryDirectory()), free_port()
        ports = ["port 0", f"tls-port {self.port}"] if is_tls else [f"port {self.port}"]
        with open(f"{self.directory}/redis.conf", "w") as configuration:
            print("bind 127.0.0.1", *ports, *([] if is_sentinel else ['save ""']), *lines, sep="\n", file=configuration)
        self.command = ["redis-server", configuration.name, *(["--sentinel"] if is_sentinel else [])]
        self.address = f"127.0.0.1:{self.port}"
        self.start()
        test.addCleanup(self.stop)

    def start(self) -> None:
        self.process = subprocess.Popen(self.command, cwd=self.directory, stdout=subprocess.DEVNULL)
        eventually(self.is_listening)

    def is_listening(self) -> bool:
        assert self.process.poll() is None, "redis-server has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def ask(self, *words: object) -> str:
        command = ["redis-cli", "-h", "127.0.0.1", "-p", str(self.port), *map(str, words)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout
