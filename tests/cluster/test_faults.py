"""Two hosts append, overwrite and read while something goes wrong; the checker judges their history."""

import os
import shutil
import signal
import subprocess
import time
from itertools import islice
from pathlib import Path

import checker
import harness
from harness import PYTHON, SHUNT, Host, ceph, eventually, need, slow
from workload import LOG, TABLE

WORKLOAD = Path(__file__).with_name("workload.py")


class Scenario(harness.TwoHosts):
    # What each process makes between two steps of a scenario.
    calls = 100

    def setUp(self) -> None:
        super().setUp()
        self.circumstances = checker.Circumstances()
        self.workers: dict[Path, tuple[Host, subprocess.Popen[str]]] = {}
        self.count = 0

    def start(self, *hosts: Host) -> None:
        for host in hosts * 2:
            self.count += 1
            history = self.scratch / f"{self.count}.history"
            history.touch()
            self.workers[history] = host, host.run(*PYTHON, WORKLOAD, history, host.name, f"{host.name}{self.count}")
        self.let_work()

    def let_work(self) -> None:
        def lines(history: Path) -> int:
            host, worker = self.workers[history]
            self.assertIsNone(worker.poll(), host.messages())
            return history.read_bytes().count(b"\n")

        goals = {history: lines(history) + 2 * self.calls for history in self.workers}
        eventually(
            lambda: all(lines(history) >= goal for history, goal in goals.items()),
            explain=lambda: "\n".join(host.describe() for host in self.hosts),
        )

    def kill(self, host: Host) -> None:
        host.kill()
        self.workers = {history: worker for history, worker in self.workers.items() if worker[0] is not host}

    def judge(self) -> None:
        for host, worker in self.workers.values():
            host.output_of(worker)
        for host in self.hosts:
            host.output_of(host.run(*PYTHON, WORKLOAD, self.scratch / f"last-{host.name}.history", host.name))
        events = checker.load(self.scratch.glob("*.history"))
        self.assertGreater(len(events), 4 * self.calls)
        self.assertEqual(list(islice(checker.violations(events, self.circumstances), 5)), [])
        self.assert_logged(LOG)
        self.assert_logged(TABLE)
        self.b.shunt("check", self.b.store)


class Local(Scenario):
    def test_a_host_is_killed(self) -> None:
        self.start(self.a, self.b)
        self.kill(self.b)
        self.let_work()
        self.start(self.b)
        self.judge()

    def test_one_host_uses_a_mount(self) -> None:
        self.mount(self.b)
        self.start(self.a, self.b)
        self.judge()

    def pause(self, number: int) -> None:
        self.b.signal(number)

    def test_a_host_is_paused_and_resumed(self) -> None:
        self.start(self.a, self.b)
        for _ in range(2):
            self.pause(signal.SIGSTOP)
            time.sleep(1)
            self.pause(signal.SIGCONT)
            self.let_work()
        self.judge()

    def test_another_host_compacts_and_checks(self) -> None:
        tools = Host("c", self.b.store, self.scratch / "c.messages")
        self.addCleanup(tools.kill)
        self.start(self.a, self.b)
        for _ in range(3):
            tools.spawn(SHUNT, "compact", tools.store).wait()
            tools.shunt("check", "--repair", tools.store)
        self.assertEqual(
            [
                line
                for line in tools.messages().splitlines()
                if "is writing the file" not in line and "failed" not in line
            ],
            [],
        )
        self.judge()


@slow
class Ceph(harness.OnCeph, Local):
    calls = 40

    def pause(self, number: int) -> None:
        super().pause(number)
        os.kill(ceph().client(2), number)

    def test_a_client_is_killed(self) -> None:
        self.start(self.a, self.b)
        self.b.signal(signal.SIGSTOP)
        ceph().control("crash", 2)
        self.kill(self.b)
        self.circumstances.crashed["b"] = time.monotonic_ns()
        try:
            self.let_work()
        finally:
            ceph().control("mount", 2)
        self.start(self.b)
        self.judge()

    def test_clocks_are_an_hour_apart(self) -> None:
        need(shutil.which("faketime"), "faketime")
        ceph().control("crash", 2)
        ceph().control("mount", 2, CEPHFS_SKEW="-1h")
        self.addCleanup(ceph().control, "mount", 2)
        self.addCleanup(ceph().control, "crash", 2)
        (self.b.store / "stamp").touch()
        self.assertAlmostEqual((self.b.store / "stamp").stat().st_ctime, time.time() - 3600, delta=60)
        self.start(self.a, self.b)
        self.let_work()
        self.judge()
