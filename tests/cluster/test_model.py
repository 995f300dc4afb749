"""Hosts take turns at one file, told by a pipe that Shunt cannot see. Each result must be that of one ext4 file."""

import hashlib
import os
import random
import signal

import harness
from harness import Host, slow

STEPS_A_FILE = 15
SIZES = [1, 7, 100, 1000, 4096, 5000, 47001, 70_000]


def noise(seed: int, size: int) -> bytes:
    return random.Random(seed).randbytes(size)


class Rank:
    def __init__(self, host: Host, name: str) -> None:
        self.host, self.call = host, host.program()
        self.open(name)

    def open(self, name: str) -> None:
        self.file, self.log = self.call.open(name), self.call.open(name, os.O_APPEND)

    def begin_writes(self, descriptor: int, seed: int, size: int, offsets: range) -> None:
        data = f"random.Random({seed} + at).randbytes({size})"
        call = f"os.pwrite({descriptor}, {data}, at)" if descriptor == self.file else f"os.write({descriptor}, {data})"
        self.call.begin(f"sum({call} for at in {offsets})")


class Model(harness.TwoHosts):
    steps = 150
    seeds = int(os.environ.get("SHUNT_TEST_SEEDS", "1"))

    def put(self, offset: int, data: bytes) -> None:
        self.model.extend(bytes(max(0, offset - len(self.model))))
        self.model[offset : offset + len(data)] = data

    def write(self, ranks: list[Rank], appends: bool) -> None:
        """Several ranks write at once, in strides."""
        size, seed, start = self.random.choice(SIZES), self.random.randrange(1 << 30), self.random.randrange(100_000)
        count = min(self.random.choice([1, 1, 3, 30, 400]), 200_000 // size)
        stride = size * (len(ranks) + self.random.randrange(2))
        tracks = [range(start + size * place, start + stride * count, stride) for place in range(len(ranks))]
        for rank, offsets in zip(ranks, tracks):
            rank.begin_writes(rank.log if appends else rank.file, seed, size, offsets)
            for at in offsets:
                self.put(len(self.model) if appends else at, noise(seed + at, size))
        self.assertEqual([rank.call.answer() for rank in ranks], [size * count] * len(ranks), self.messages())

    def step(self, rank: Rank) -> None:
        match self.random.choices(
            ["write", "strides", "append", "truncate", "read", "stat", "sync", "open"], [6, 2, 4, 1, 3, 2, 1, 1]
        )[0]:
            case "write":
                self.write([rank], appends=False)
            case "strides":
                self.write(self.ranks, appends=False)
            case "append":
                self.write([rank], appends=True)
            case "truncate":
                size = self.random.choice([0, self.random.randrange(150_000)])
                self.assertIsNone(rank.call(f"os.ftruncate({rank.file}, {size})"))
                self.put(size, b"")
                del self.model[size:]
            case "read":
                self.read(rank)
            case "stat":
                calls = [
                    f"os.fstat({rank.file}).st_size",
                    f"os.stat('{self.name}').st_size",
                    f"os.lseek({rank.file}, 0, 2)",
                ]
                self.assertEqual(rank.call(self.random.choice(calls)), len(self.model), self.messages())
            case "sync":
                self.assertIsNone(rank.call(f"os.fsync({rank.file})"))
            case "open":
                self.assertIsNone(rank.call(f"os.close({rank.file})"))
                rank.file = rank.call.open(self.name)

    def read(self, rank: Rank) -> None:
        found = rank.call(f"[(len(it), hashlib.md5(it).hexdigest()) for it in [os.pread({rank.file}, 1 << 26, 0)]]")
        self.assertEqual(found, [(len(self.model), hashlib.md5(self.model).hexdigest())], self.messages())

    def next_file(self) -> None:
        """A file that hosts fight over is soon left to the kernel."""
        self.finished[self.name], self.name, self.model = self.model, f"f{len(self.finished)}", bytearray()
        for rank in self.ranks:
            rank.open(self.name)

    def messages(self) -> str:
        return f"step {self.count}\n{self.a.messages()}{self.b.messages()}"

    def go_on(self, steps: int, ranks: list[Rank] | None = None) -> None:
        everyone, self.ranks = self.ranks, ranks or self.ranks
        for _ in range(steps):
            self.count += 1
            self.step(self.random.choice(self.ranks))
            if self.count % STEPS_A_FILE == 0 and not ranks:
                self.next_file()
        self.ranks = everyone

    def leave_writes_pending(self, host: Host) -> list[Rank]:
        """Return the ranks of the other host."""
        self.next_file()
        rank = next(rank for rank in self.ranks if rank.host is host)
        rank.begin_writes(rank.file, 1, 100, range(50, 100_000, 200))
        rank.call.answer()
        for at in range(50, 100_000, 200):
            self.put(at, noise(1 + at, 100))
        return [rank for rank in self.ranks if rank.host is not host]

    def kill(self, host: Host) -> None:
        self.ranks = self.leave_writes_pending(host)
        host.kill()
        self.read(self.ranks[0])
        self.go_on(self.steps // 10)
        self.ranks.append(Rank(host, self.name))

    def pause(self, host: Host) -> None:
        others = self.leave_writes_pending(host)
        host.signal(signal.SIGSTOP)
        self.go_on(self.steps // 5, others)
        host.signal(signal.SIGCONT)

    def check(self, *options: str, fault=None) -> None:
        self.use(*options)
        for seed in range(self.seeds):
            self.random, self.model, self.count = random.Random(f"{self.id()} {seed}"), bytearray(), 0
            self.name, self.finished = "first", {}
            self.ranks = [Rank(host, self.name) for host in [self.a, self.b, self.b]]
            self.go_on(self.steps // 2)
            # The first has been the arbiter, and by then the second is.
            for host in self.hosts if fault else []:
                fault(host)
                self.go_on(self.steps // 4)
            self.go_on(0 if fault else self.steps // 2)
            for rank in self.ranks:
                rank.call.end()
            if "--keep-logs" in options:
                self.a.shunt("flatten", ".")
            for name, model in (self.finished | {self.name: self.model}).items():
                self.assertTrue(all(self.contents(host, name) == model for host in self.hosts), self.messages())
            self.assertEqual(list(self.a.store.glob(".shunt/*/buffers*/aside-*")), [])
            self.a.sh("rm f*")


class Turns(Model):
    def test_default(self) -> None:
        self.check()

    def test_eager(self) -> None:
        self.check("--eager")

    def test_logs(self) -> None:
        self.check("--keep-logs")

    def test_buffering_hosts_are_killed(self) -> None:
        self.check("--eager", fault=self.kill)

    def test_logging_hosts_are_killed(self) -> None:
        self.check("--keep-logs", fault=self.kill)


class Pauses(Model):
    def test_buffering_hosts_are_paused(self) -> None:
        self.check("--eager", fault=self.pause)

    def test_logging_hosts_are_paused(self) -> None:
        self.check("--keep-logs", fault=self.pause)


class Networks(harness.OnNetworks, Turns):
    def cut(self, host: Host) -> None:
        self.leave_writes_pending(host)
        self.set_wire("down")
        self.go_on(self.steps // 5)
        self.set_wire("up")

    def test_buffering_hosts_are_cut_off(self) -> None:
        self.check("--eager", fault=self.cut)

    def test_logging_hosts_are_cut_off(self) -> None:
        self.check("--keep-logs", fault=self.cut)


@slow
class Ceph(harness.OnCeph, Turns):
    steps = 60


class Nfs(harness.OnNfs, Turns):
    steps = 40


del Turns
