"""What one host sees of another's logged files."""

import json
import os
import signal
import subprocess
from collections.abc import Callable

import harness
from harness import SHUNT, eventually


class Local(harness.TwoHosts):
    def test_close_then_open(self) -> None:
        self.a.sh("printf first >f")
        self.assertEqual(self.b.sh("stat -c %s f; cat f; printf second >f"), "5\nfirst")
        self.assertEqual(self.a.sh("printf ' third' >>f; cat f; truncate -s 3 f"), "second third")
        self.assertEqual(self.b.sh("printf '!' >>f; cat f"), "sec!")
        self.assert_logged("f")

    def test_a_new_file_with_an_old_inode_number_is_seen(self) -> None:
        writer, reader = self.a.program(), self.b.program()
        for data in [b"first", b"other", b"third"]:
            file = writer.open()
            writer.write(file, data)
            if data == b"third":
                self.assertEqual(reader.read(reader.open()), data)
            writer(f"os.close({file}), os.unlink('f')")

    def test_a_counter_under_a_lock_counts_every_step(self) -> None:
        count = """import fcntl, os, sys
lock, file = getattr(fcntl, sys.argv[1]), os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
for _ in range(15):
    lock(file, fcntl.LOCK_EX)
    os.pwrite(file, b"%8d" % (int(os.pread(file, 8, 0) or 0) + 1), 0)
    lock(file, fcntl.LOCK_UN)
"""
        for lock in ["lockf", "flock"]:
            for host, counter in [(host, host.run(*harness.PYTHON, "-c", count, lock)) for host in self.hosts * 2]:
                host.output_of(counter)
            self.assertEqual(int(self.a.shunt("cat", lock)), 60)

    def test_appenders_on_both_hosts_add_up(self) -> None:
        """The SHC paper's Table 3, where LDPLFS shows a quarter of the size."""
        append = "dd if=/dev/zero of=f bs=1K count=256 oflag=append conv=notrunc status=none"
        for host, appender in [(host, host.run(*append.split())) for host in self.hosts * 2]:
            host.output_of(appender)
        self.assertEqual([host.sh("stat -c %s f") for host in self.hosts], [f"{1 << 20}\n"] * 2)
        self.assert_logged("f")

    def test_readers_follow_a_file_that_grows(self) -> None:
        """Through its page cache, ceph-fuse shows the end of a growing log as zeros now and then."""
        follow = """import os
data = b""
while not data.endswith(b"!"):
    file = os.open("f", os.O_RDONLY)
    data += os.pread(file, 1 << 20, len(data))
    os.close(file)
print(len(data), data.count(b"x"))
"""
        writer = self.a.program()
        file = writer.open()
        readers = [self.b.run(*harness.PYTHON, "-c", follow) for _ in range(3)]
        for piece in [b"x" * 700] * 60 + [b"!"]:
            writer(f"os.write({file}, {piece!r}), os.fsync({file})")
        self.assertEqual([self.b.output_of(reader) for reader in readers], ["42001 42000\n"] * 3)

    def test_a_paused_writer_is_not_taken_for_dead(self) -> None:
        writer = self.a.program()
        file = writer.open(flags=os.O_APPEND)
        writer(f"os.write({file}, b'paused ')")
        self.a.signal(signal.SIGSTOP)
        self.assertEqual(self.b.spawn(SHUNT, "flatten", "f").wait(), 1)
        self.assertIn("host a is writing the file", self.b.messages())
        self.a.signal(signal.SIGCONT)
        writer(f"os.write({file}, b'resumed')")
        self.assertEqual(self.b.shunt("cat", "f"), "paused resumed")

    def test_flattening_takes_along_what_a_dead_host_left(self) -> None:
        writer = self.a.program()
        file = writer.open()
        for offset in range(20):
            writer.write(file, b"x", offset)
        self.a.kill()
        self.b.shunt("flatten", "f")
        self.assertEqual((self.a.store / "f").read_bytes(), b"x" * 20)
        self.assertEqual(self.logs(), [])

    def test_a_file_that_another_host_unlinks_lasts_as_long_as_its_descriptor(self) -> None:
        self.a.sh("printf kept >f")
        reader = self.b.program()
        file = reader.open()
        self.a.sh("rm f")
        self.a.shunt("check", "--repair", self.a.store)
        self.assertEqual(reader.read(file), b"kept")
        reader.end()
        eventually(lambda: self.a.sh("true") == "" and not self.logs())

    def test_a_reader_goes_on_with_the_file_that_another_host_has_flattened(self) -> None:
        static = self.scratch / "static"
        source = b'int open(); int main() { return open("supervised", 0) < 0; }'
        subprocess.run(["cc", "-static", "-xc", "-o", static, "-"], input=source, check=True)
        ways: dict[str, Callable[[], object]] = {
            "tool": lambda: self.a.shunt("flatten", "tool"),
            "tool-in-job": lambda: self.a.sh(f"{SHUNT} flatten tool-in-job"),
            "mapped": lambda: self.a.program()("len(__import__('mmap').mmap(os.open('mapped', os.O_RDWR), 0))"),
            "supervised": lambda: self.a.sh(str(static)),
        }
        reader = self.b.program()
        for name, flatten in ways.items():
            self.a.sh(f"printf old >{name}")
            file = reader.open(name)
            self.assertEqual([reader.read(file), reader.read(file)], [b"old"] * 2)
            flatten()
            self.a.sh(f"printf newer 1<>{name}")
            self.assertEqual(reader.read(file), b"newer", name)

    def test_so_does_one_whose_file_is_flattened_at_the_end_of_a_job(self) -> None:
        self.a.options = ["--keep-logs", "--flatten"]
        writer, reader = self.a.program(), self.b.program()
        writer.write(writer.open(), b"old")
        file = reader.open()
        self.assertEqual(reader.read(file), b"old")
        writer.end()
        self.a.sh("printf newer 1<>f")
        self.assertEqual(reader.read(file), b"newer")

    def test_a_repair_frees_what_such_a_reader_leaves_if_it_is_killed(self) -> None:
        self.a.sh("printf old >f")
        reader = self.b.program()
        reader.read(reader.open())
        self.a.shunt("flatten", "f")
        self.b.kill()
        self.a.shunt("check", "--repair", self.a.store)
        self.assertIn(" 0 orphans", self.a.shunt("check", self.a.store))

    def test_a_descriptor_from_before_a_flattening_comes_after_pending_writes(self) -> None:
        late, early = self.b.program(), self.a.program()
        calls = {
            "os.pwrite({0}, b'late', 39996)": 4,
            "os.ftruncate({0}, 10)": None,
            "os.fstat({0}).st_size": 40000,
            "os.lseek({0}, 0, os.SEEK_END)": 40000,
            "os.pread({0}, 4, 39996)": b"aaaa",
        }
        for name, (call, answer) in zip("fghij", calls.items()):
            self.a.sh(f"printf old >{name}")
            stale = late.open(name)
            late.read(stale)
            self.a.shunt("flatten", name)
            plain = early.open(name)
            early(f"sum(os.write({plain}, b'a' * 100) for _ in range(400))")
            self.assertEqual(late(call.format(stale)), answer)
            early(f"os.close({plain})"), late(f"os.close({stale})")
        self.assertEqual(self.a.sh("tail -c 5 f; stat -c ' %s' g"), "alate 10\n")

    def test_a_new_mapping_has_what_another_host_wrote_since_the_last(self) -> None:
        self.a.sh("printf old >f")
        reader = self.b.program()
        mapping = "__import__('mmap').mmap(os.open('f', os.O_RDONLY), 0, prot=1)"
        self.assertEqual(reader(f"globals().setdefault('held', {mapping})[:]"), b"old")
        self.a.sh("printf new 1<>f; head -c 9000 /dev/zero >>f; printf end >>f")
        self.assertEqual(reader(f"{mapping}[::9003]"), b"ne")

    def test_the_benchmark_verifies_each_pattern_from_the_other_host(self) -> None:
        for pattern in ["strided", "random", "append"]:
            options = f"--only logs --fsync --json --repeats 1 --bytes 2M --sizes 1K --pattern {pattern}".split()
            report = json.loads(self.a.shunt("bench", "checkpoint", *options, self.a.store, self.b.store))
            self.assertEqual([run["wrong_records"] for run in report["rows"][0]["logs"]], [0])
        self.assertEqual(list(self.a.store.iterdir()), [])


class Ceph(harness.OnCeph, Local):
    pass
