"""What one host sees of another, with no server."""

import json
import os
import shutil
import signal

import harness
from harness import REPOSITORY, SHUNT, eventually, need

MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


class Local(harness.TwoHosts):
    def test_close_then_open(self) -> None:
        self.a.sh("printf first >f")
        self.assertEqual(self.b.sh("stat -c %s f; cat f; printf second >f"), "5\nfirst")
        self.assertEqual(self.a.sh("printf ' third' >>f; cat f; truncate -s 3 f"), "second third")
        self.assertEqual(self.b.sh("printf '!' >>f; cat f"), "sec!")
        self.assert_logged("f")

    def test_fsync_then_fsync(self) -> None:
        programs = [(program, program.open()) for program in [self.a.program(), self.b.program()]]
        for data in [b"one", b"two", b"six", b"ten"]:
            (writer, written), (reader, read) = programs
            writer.write(written, data)
            writer(f"os.fsync({written})")
            reader(f"os.fsync({read})")
            self.assertEqual(reader.read(read), data)
            programs.reverse()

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

    def test_ranks_that_race_to_create_files_agree_on_them(self) -> None:
        create = """import os, sys
for name in range(12):
    print(flush=True)
    input()
    file = os.open(str(name), os.O_WRONLY | os.O_CREAT)
    os.pwrite(file, sys.argv[1].encode(), int(sys.argv[1]))
    os.close(file)
"""
        ranks = [host.run(*harness.PYTHON, "-c", create, str(rank)) for rank, host in enumerate(self.hosts * 2)]
        for _ in range(12):
            self.assertEqual([rank.stdout.readline() for rank in ranks], ["\n"] * 4, self.a.messages())
            for rank in ranks:
                print(file=rank.stdin, flush=True)
        for rank, host in zip(ranks, self.hosts * 2):
            host.output_of(rank)
        self.assertEqual(self.a.sh("cat *"), "0123" * 12)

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

    def test_a_paused_writer_holds_nobody_up_and_is_not_taken_for_dead(self) -> None:
        writer = self.a.program()
        file = writer.open(flags=os.O_APPEND)
        writer(f"os.write({file}, b'paused ')")
        self.a.signal(signal.SIGSTOP)
        self.assertIn("meanwhile ", self.b.sh("printf 'meanwhile ' >>f; cat f"))
        self.assertEqual(self.b.spawn(SHUNT, "flatten", "f").wait(), 1)
        self.assertIn("host a is writing the file", self.b.messages())
        self.a.signal(signal.SIGCONT)
        writer(f"os.write({file}, b'resumed')")
        writer.end()
        self.assertEqual(sorted(self.b.shunt("cat", "f").split()), ["meanwhile", "paused", "resumed"])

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

    def test_the_benchmark_verifies_each_pattern_from_the_other_host(self) -> None:
        for pattern in ["strided", "random", "append"]:
            options = f"--only logs --fsync --json --repeats 1 --bytes 2M --sizes 1K --pattern {pattern}".split()
            report = json.loads(self.a.shunt("bench", "checkpoint", *options, self.a.store, self.b.store))
            self.assertEqual([run["wrong_records"] for run in report["rows"][0]["logs"]], [0])
        self.assertEqual(list(self.a.store.iterdir()), [])


class Ceph(harness.OnCeph, Local):
    def run_on_both_hosts(self, case: str, file: str, dump: str) -> None:
        """Run a case of tests/programs on a plain directory, then with two ranks on each host."""
        need(shutil.which("mpirun") and shutil.which("h5pcc"), "Open MPI and parallel HDF5")
        build = (REPOSITORY / f"tests/programs/{case}.sh").read_text().rpartition("; mpirun ")[0]
        program = self.scratch / "t"
        self.a.variables |= MPI | {"SCRATCH": str(self.scratch)}
        plain = f"{build}; cd {self.scratch}; mpirun -n 4 {program}; {dump} {file}"
        expected = self.a.output_of(self.a.spawn("bash", "-euc", plain))
        ranks = [
            f"-n 2 -wdir {host.store} env SHUNT_HOST={host.name} {SHUNT} run . --keep-logs -- {program}"
            for host in self.hosts
        ]
        printed = self.a.output_of(self.a.spawn("bash", "-euc", f"mpirun {' : '.join(ranks)}"))
        self.assertEqual(printed + self.b.sh(f"{dump} {file}"), expected)
        self.assertEqual(json.loads(self.b.shunt("info", "--json", file))["hosts"], ["a", "b"])

    def test_mpi_io(self) -> None:
        self.run_on_both_hosts("mpi-io", "ckpt", "sha256sum")

    def test_parallel_hdf5(self) -> None:
        self.run_on_both_hosts("parallel-hdf5", "field.h5", "h5dump")
