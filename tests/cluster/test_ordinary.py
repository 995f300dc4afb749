"""The default between hosts: ranks write at once, and leave ordinary files whatever happens to them."""

import os
import shlex
import signal
import time

import harness
from harness import Program, eventually, slow

# Record `index` of a file, and many of them, as text for a program.
RECORD = 'b"%999d\\n" % index'


def records(indexes: range) -> bytes:
    return b"".join(b"%999d\n" % index for index in indexes)


def begin_strides(rank: Program, file: int, indexes: range) -> None:
    rank.begin(f"sum(os.pwrite({file}, {RECORD}, 1000 * index) for index in {indexes})")


class Writers(harness.TwoHosts):
    count = 10_000

    def setUp(self) -> None:
        super().setUp()
        self.use()

    def start(self, flags: int = 0) -> list[tuple[Program, int]]:
        return [(rank, rank.open(flags=flags)) for rank in [host.program() for host in self.hosts * 2]]

    def write_strides(self, ranks: list[tuple[Program, int]], count: int) -> None:
        for place, (rank, file) in enumerate(ranks):
            begin_strides(rank, file, range(place, count, 4))
        self.assertEqual(sum(rank.answer() for rank, _ in ranks), 1000 * count)

    def expect(self, data: bytes) -> None:
        for host in self.hosts:
            if (found := self.contents(host, "f")) != data:
                wrong = [at for at, (its, due) in enumerate(zip(found, data, strict=False)) if its != due]
                where = f"{len(found)} of {len(data)} bytes, {len(wrong)} wrong, from {wrong[:1]} to {wrong[-1:]}"
                self.fail(f"{where}\n{self.a.messages()}{self.b.messages()}")

    def test_strides(self) -> None:
        self.use("--stats")
        ranks = self.start()
        self.write_strides(ranks, self.count)
        for rank, _ in ranks:
            rank.end()
        self.expect(records(range(self.count)))
        if not isinstance(self, harness.OnNfs):
            self.assertRegex(self.a.messages() + self.b.messages(), r"files buffered +1")

    def test_arrays_with_headers_that_only_some_ranks_write(self) -> None:
        ranks, rows = self.start(), 61
        for place, (rank, file) in enumerate(ranks):
            arrays = [range(start + place, start + 4 * rows, 4) for start in [2, 2 + 4 * rows]]
            indexes = [*arrays[0], *[0, 1][place : place + 1], *arrays[1]]
            rank.begin(f"sum(os.pwrite({file}, {RECORD}, 1000 * index) for index in {indexes})")
        for rank, _ in ranks:
            rank.answer()
        for rank, _ in ranks:
            rank.end()
        self.expect(records(range(2 + 8 * rows)))

    def write_all(self, pieces: list[list[tuple[int, int]]]) -> None:
        """Each rank writes at its offsets and lengths, and the file must be buffered."""
        self.use("--stats")
        ranks, expected = self.start(), bytearray(max(sum(piece) for own in pieces for piece in own))
        for place, ((rank, file), own) in enumerate(zip(ranks, pieces, strict=True)):
            rank.begin(f"sum(os.pwrite({file}, (b'%d %d' % ({place}, at)).ljust(size), at) for at, size in {own})")
            for at, size in own:
                expected[at : at + size] = (b"%d %d" % (place, at)).ljust(size)
        for rank, _ in ranks:
            rank.answer()
        for rank, _ in ranks:
            rank.end()
        self.expect(bytes(expected))
        if not isinstance(self, harness.OnNfs):
            self.assertRegex(self.a.messages() + self.b.messages(), r"files buffered +1")

    def test_the_blocks_of_cubes(self) -> None:
        planes = max(2, self.count // 1000)
        rows = [(cube, plane, row) for cube in range(3) for plane in range(planes) for row in range(32)]
        cube_size = planes * 128 * 500 + 80
        self.write_all(
            [
                [(cube * cube_size + (((2 * plane + y) * 32 + row) * 2 + x) * 500, 500) for cube, plane, row in rows]
                for y in range(2)
                for x in range(2)
            ]
        )

    def test_strides_of_different_lengths(self) -> None:
        columns = [(0, 100), (100, 900), (1000, 1400), (2400, 600)]
        self.write_all([[(3000 * row + at, size) for row in range(self.count // 8)] for at, size in columns])

    def test_appends(self) -> None:
        ranks = self.start(os.O_APPEND)
        for place, (rank, file) in enumerate(ranks):
            rank.begin(f"sum(os.write({file}, {RECORD}) for index in range({place}, {self.count}, 4))")
        for rank, _ in ranks:
            rank.answer()
            rank.end()
        found = [int(line) for line in self.contents(self.b, "f").splitlines()]
        self.assertEqual(
            sorted(found, key=lambda index: index % 4), sorted(range(self.count), key=lambda index: index % 4)
        )

    def test_an_append_follows_another_hosts_truncation(self) -> None:
        for options in [[], ["--eager"]]:
            self.use(*options)
            cutter, appender = self.a.program(), self.b.program()
            for round_ in range(20):
                name = f"f{len(options)}-{round_}"
                file, own, log = cutter.open(name), appender.open(name), appender.open(name, os.O_APPEND)
                appender(f"os.pread({own}, 1, 0)")
                cutter(f"os.pwrite({file}, bytes(600_000), 0)")
                appender(f"os.ftruncate({own}, 10_000)")
                cutter(f"os.ftruncate({file}, 0)")
                appender(f"os.write({log}, b'end')")
                self.assertEqual(cutter(f"os.pread({file}, 20, 0)"), b"end", name)
            cutter.end()
            appender.end()

    def test_racing_creates(self) -> None:
        for options in [[], ["--keep-logs"]]:
            self.use(*options)
            ranks, names = [host.program() for host in self.hosts * 2], [f"{len(options)}-{name}" for name in range(25)]
            for name in names:
                for place, rank in enumerate(ranks):
                    opened = f"os.open({name!r}, os.O_WRONLY | os.O_CREAT | os.O_APPEND)"
                    rank.begin(f"[(os.write(file, b'{place}'), os.close(file)) for file in [{opened}]]")
                self.assertEqual(
                    [rank.answer() for rank in ranks], [[(1, None)]] * 4, self.a.messages() + self.b.messages()
                )
            found = ranks[0](f"[sorted(open(name).read()) for name in {names}]")
            self.assertEqual(found, [list("0123")] * len(names))

    def test_a_reader_that_keeps_a_quiet_file_open_sees_each_change(self) -> None:
        writer, reader = self.a.program(), self.b.program()
        written, read = writer.open(), reader.open()
        for data in [b"first", b"other", b"a longer one"]:
            writer.write(written, data)
            self.assertEqual(reader.read(read), data)

    def test_a_reader_sees_changes_that_are_no_writes(self) -> None:
        (self.a.store / "f").write_bytes(b"a" * 9000)
        (self.a.store / "source").write_bytes(b"b" * 9000)
        (changer, own), (reader, file) = [(rank, rank.open()) for rank in [self.a.program(), self.b.program()]]
        self.assertEqual(reader.read(file), b"a" * 9000)
        for _ in range(10):
            changer(f"os.lseek({own}, 0, 0), os.sendfile({own}, os.open('source', 0), 0, 9000)")
            self.assertEqual(reader.read(file), b"b" * 9000)
            changer(f"os.ftruncate({own}, 1), os.ftruncate({own}, 9000)")
            self.assertEqual(reader.read(file), b"b" + bytes(8999))

    def test_a_size_is_seen_at_once_whether_the_writes_are_plain_or_buffered(self) -> None:
        (writer, file), looker = (rank := self.a.program(), rank.open()), self.b.program()
        for count in [1, 2, 3, 600, 1200]:
            begin_strides(writer, file, range(count))
            writer.answer()
            self.assertEqual(looker("os.stat('f').st_size"), 1000 * count)

    def test_a_host_that_writes_a_file_sees_what_another_wrote_before(self) -> None:
        (reader, file), (other, own) = [(rank, rank.open()) for rank in [self.a.program(), self.b.program()]]
        reader.write(file, b"a" * 9000)
        for letter in [b"b", b"c", b"d"]:
            reader.read(file)
            other.write(own, letter)
            reader.write(file, b"e", 8999)
            self.assertEqual(reader.read(file), letter + b"a" * 8998 + b"e")

    def take_turns(self, ranks: list[tuple[Program, int]], indexes: range) -> None:
        """Two hosts write the records in turn, and now and then read the last ones."""
        for index in indexes:
            rank, file = ranks[index % 2]
            rank.write(file, records(range(index, index + 1)), 1000 * index)
            if index % 7 == 6:
                rank, file = ranks[1 - index % 2]
                found = rank(f"os.pread({file}, 7000, {1000 * (index - 6)})")
                self.assertTrue(found == records(range(index - 6, index + 1)), index)

    def follow_from_outside(self) -> None:
        follow = "import os\nos.nice(5)\nfile = os.open('f', 0)\nprint(flush=True)\n"
        follow += "while True: os.pread(file, 1 << 20, max(0, os.fstat(file).st_size - 20000))"
        for follower in [host.spawn(*harness.PYTHON, "-c", follow) for host in self.hosts * 2]:
            follower.stdout.readline()

    def test_hosts_append_to_pages_that_programs_outside_keep_reading(self) -> None:
        ranks = [(rank, rank.open(flags=os.O_APPEND)) for rank in [host.program() for host in self.hosts]]
        self.follow_from_outside()
        self.take_turns(ranks, range(100))

    def test_hosts_share_pages_of_a_file_that_one_of_them_has_rotated(self) -> None:
        ranks = [(rank, rank.open()) for rank in [host.program() for host in self.hosts]]
        self.take_turns(ranks, range(7))
        ranks[0][0]("os.rename('f', 'f.1'), open('f', 'w').close()")
        self.assertEqual(ranks[1][0]("sorted(os.listdir())[-2:], open('f').read()"), (["f", "f.1"], ""))
        self.take_turns(ranks, range(7, 28))

    def test_a_reader_gets_whole_turns_beside_an_appender_that_never_pauses(self) -> None:
        """With one read for each of the appender's turns, this would outlast the watchdog."""
        (self.a.store / "f").write_bytes(bytes(1000))
        reader = self.b.program()
        file = reader.open()
        self.a.run(
            *harness.PYTHON,
            "-c",
            "import os\nfile = open('f', 'ab', 0)\nwhile True: file.write(b'x'); os.sched_yield()",
        )
        eventually(lambda: reader(f"os.fstat({file}).st_size") > 2000)
        self.assertEqual(reader(f"sum(os.pread({file}, 1, 0) == bytes(1) for _ in range(5000))"), 5000)

    def test_a_new_name_is_seen_at_once(self) -> None:
        writer, reader = self.a.program(), self.b.program()
        self.assertEqual([reader(f"os.path.exists({name!r})") for name in ["d/f", "g"]], [False] * 2)
        writer("os.mkdir('d')")
        writer.write(writer.open("d/f"), b"one")
        self.assertEqual(reader("open('d/f').read()"), "one")
        writer.write(writer.open("g"), b"three")
        self.assertEqual(reader("os.stat('g').st_size"), 5)

    def test_a_program_outside_follows_a_writer_that_never_pauses(self) -> None:
        write = "import os, time\nwhile True: os.write(1, b'x' * 10); time.sleep(0.001)"
        self.a.options = ["--eager"]
        self.a.run("sh", "-c", 'exec "$@" >>f', "-", *harness.PYTHON, "-c", write)
        for _ in range(3):
            before = len(self.contents(self.b, "f"))
            eventually(lambda: len(self.contents(self.b, "f")) > before, 60)  # noqa: B023

    def kill_all_with_writes_pending(self) -> None:
        """No keeper lands them, being stopped."""
        self.use("--eager")
        (self.a.store / "f").write_bytes(b"old" * 100_000)
        ranks = self.start()
        self.write_strides(ranks, 300)
        for host in self.hosts:
            host.signal(signal.SIGSTOP)
        for host in self.hosts:
            host.kill()

    def test_the_next_command_on_any_host_completes_what_a_killed_job_left(self) -> None:
        for command in [["run", ".", "--", "true"], ["check", "--repair", "."]]:
            self.kill_all_with_writes_pending()
            self.b.shunt(*command)
            self.expect(records(range(300)))

    def test_a_killed_job_overwrites_no_later_change(self) -> None:
        self.kill_all_with_writes_pending()
        time.sleep(0.1)
        (self.a.store / "f").write_bytes(b"new" * 100_000)
        self.b.sh("true")
        self.expect(b"new" * 100_000)
        self.assertEqual(
            len(list(self.b.store.glob(".shunt/*/buffers*/aside-*"))), self.b.messages().count("they are in")
        )


class Local(Writers):
    def test_64_hosts_write_one_file(self) -> None:
        options = ["--only=shunt", "--repeats=1", "--bytes=8M", "--sizes=1K", "--processes=64"]
        # It reads the file back, and fails if a record is wrong.
        self.assertIn("hosts: 64", self.a.shunt("bench", "checkpoint", *options, *[self.a.store] * 64))


class Ceph(harness.OnCeph, Writers):
    count = 4000

    @slow
    def test_a_landing_that_meets_a_quota_cuts_nothing_off(self) -> None:
        """FUSE truncates a file after a direct write that fails."""
        (self.a.store / "d").mkdir()
        os.setxattr(self.a.store / "d", "ceph.quota.max_bytes", b"20000000")
        ranks, size = [(rank, rank.open("d/f")) for rank in [host.program() for host in self.hosts * 2]], 40_000
        for place, (rank, file) in enumerate(ranks):
            rank.begin(f"sum(os.pwrite({file}, b'x' * {size}, {size} * index) for index in range({place}, 9000, 4))")
        self.assertEqual([rank.answer() for rank, _ in ranks], ["Disk quota exceeded"] * 4)
        self.assertEqual(self.contents(self.a, "d/f")[: 18 << 20].count(b"x"), 18 << 20)

    @slow
    def test_short_jobs_keep_appending_while_others_open_the_file(self) -> None:
        """ceph-fuse can leave a write asleep then, and all hosts would wait for its right."""
        append = "import os, time\nfile = os.open('f', os.O_WRONLY | os.O_APPEND | os.O_CREAT)\n"
        append += "for _ in range(40): os.write(file, b'x'); time.sleep(os.getpid() % 4 / 1000)"
        job = [harness.SHUNT, "run", ".", "--", *harness.PYTHON, "-c", append]
        repeat = ["bash", "-ec", 'for _ in {1..80}; do "$@"; done', "-"]
        for host, loop in [(host, host.spawn(*repeat, *job)) for host in self.hosts]:
            host.output_of(loop)
        self.expect(b"x" * 6400)

    def test_a_program_that_hosts_have_written_can_be_run_at_once(self) -> None:
        """Their landers keep it open between laps."""
        self.use("--eager")
        (self.a.store / "f").write_bytes(b"#!/bin/sh\necho ran; exit".ljust(3999) + b"\n")
        (self.a.store / "f").chmod(0o755)
        ranks = self.start()
        for place, (rank, file) in enumerate(ranks):
            begin_strides(rank, file, range(4 + place, 5000, 4))
        for rank, _ in ranks:
            rank.answer()
        for rank, file in ranks:
            rank.begin(f"os.close({file})")
        for rank, _ in ranks:
            rank.answer()
        for rank, _ in ranks:
            self.assertEqual(rank("os.popen('./f 2>&1').read()"), "ran\n")

    def test_a_job_that_is_killed_between_long_laps_is_completed_unless_the_file_is_changed(self) -> None:
        """Writers that are in step do not look at the file after each lap."""
        path, count = self.a.store / "f", 20_000
        for is_changed in [False, True]:
            path.write_bytes(b"x" * 1000 * count)
            self.write_strides(self.start(), count)
            for host in self.hosts:
                host.signal(signal.SIGSTOP)
            for host in self.hosts:
                host.kill()
            if is_changed:
                time.sleep(0.1)
                path.write_bytes(b"y" * 1000 * count)
            self.b.sh("true")
            self.expect(b"y" * 1000 * count if is_changed else records(range(count)))

    def test_a_long_removal_frees_the_logs_that_it_meets(self) -> None:
        self.b.sh("mkdir inner; ln -s inner link")
        remover = self.a.program()
        for store, way in [("inner", "inner"), ("inner", "link"), (".", ".")]:
            self.b.sh(f"cd {store}; touch {{0..38}}")
            self.b.shunt("run", store, "--keep-logs", "--", "sh", "-c", f"seq 9999 >{store}/39")
            self.assertEqual(len(remover(f"[os.unlink(f'{way}/{{name}}') for name in range(40)]")), 40)
            self.assertIn("0 logged files checked, 0 orphans", self.b.shunt("check", store))

    def test_a_ring_that_one_process_has_discarded_serves_the_next(self) -> None:
        self.use("--eager")
        job = f"import os; f = os.open('f', os.O_WRONLY | os.O_CREAT | os.O_APPEND); [os.write(f, {RECORD}) for index in range(99)]"
        size = "stat -c %s .shunt/*/buffers*/ring.* 2>/dev/null || echo 0"
        self.assertEqual(
            self.a.sh(f"for _ in 1 2; do {shlex.join([*harness.PYTHON, '-c', job])}; {size}; done"), "0\n0\n"
        )
        self.expect(records(range(99)) * 2)

    def kill_all_in_a_slow_landing(self) -> None:
        """Its second write changes the file a while after the job's last sign of life."""
        self.use("--eager")
        path = self.a.store / "f"
        path.write_bytes(b"x" * 70_000)
        job = "import os; f = os.open('f', os.O_WRONLY); [os.pwrite(f, b'new', at * 10_000) for at in range(7)]; os.fsync(f)"
        delay = "inject=pwritev:delay_enter=100000:delay_exit=60000000:when=2"
        self.a.run("strace", "-fo", "/dev/null", "-P", path, "-e", delay, *harness.PYTHON, "-c", job)
        eventually(lambda: path.read_bytes().count(b"new") >= 2, explain=self.a.messages)
        self.a.kill()

    def test_a_killed_landing_over_old_bytes_is_completed_unless_the_file_is_rewritten(self) -> None:
        self.kill_all_in_a_slow_landing()
        self.b.sh("true")
        self.expect(b"new".ljust(10_000, b"x") * 7)
        self.kill_all_in_a_slow_landing()
        (self.a.store / "f").write_bytes(b"y" * 70_000)
        self.b.sh("true")
        self.expect(b"y" * 70_000)

    def pause_with_writes_pending(self) -> tuple[Program, Program, int]:
        self.use("--eager")
        (other, file), (paused, own) = [(rank, rank.open()) for rank in [self.b.program(), self.a.program()]]
        # These are all in its first lap.
        begin_strides(paused, own, range(0, 60, 2))
        paused.answer()
        self.a.signal(signal.SIGSTOP)
        return paused, other, file

    def test_a_paused_host_loses_nothing_and_overwrites_nothing_newer(self) -> None:
        paused, other, file = self.pause_with_writes_pending()
        expected = bytearray(records(range(60)))
        for offset, data in [
            (1990, b"newer" * 10),
            (4000, bytes(1000)),
            *((1000 * at, records(range(at, at + 1))) for at in range(3, 60, 2)),
        ]:
            other.write(file, data, offset)
            expected[offset : offset + len(data)] = data
        expected[1000:1990] = bytes(990)
        other.begin(f"os.pread({file}, 1 << 20, 0)")
        self.a.signal(signal.SIGCONT)
        self.assertTrue(other.answer() == expected, self.a.messages() + self.b.messages())
        paused.end()

    @slow
    def test_a_paused_host_sets_its_writes_aside_after_a_truncation(self) -> None:
        paused, other, file = self.pause_with_writes_pending()
        other(f"os.ftruncate({file}, 10)")
        self.a.signal(signal.SIGCONT)
        paused.end()
        other.end()
        [aside] = self.b.store.glob(".shunt/*/buffers*/aside-*")
        self.assertEqual((len(self.contents(self.b, "f")), aside.read_bytes()[58_000:]), (10, records(range(58, 59))))
        self.assertIn(aside.name, self.a.messages())


class Nfs(harness.OnNfs, Writers):
    count = 1000

    def test_hosts_share_pages_that_programs_outside_keep_reading(self) -> None:
        """The kernel does not drop such a page on advice alone, and NFS would write all of it over newer bytes."""
        ranks = [(rank, rank.open()) for rank in [host.program() for host in self.hosts]]
        self.follow_from_outside()
        self.take_turns(ranks, range(300))

    def test_hosts_share_a_mapped_page_of_a_file_that_has_become_read_only(self) -> None:
        self.a.store.chmod(0o777)
        for host in self.hosts:
            host.prefix += ["setpriv", "--reuid=1234", "env", f"HOME={self.scratch}"]
        self.scratch.chmod(0o777)
        ranks = [(rank, rank.open()) for rank in [host.program() for host in self.hosts]]
        self.take_turns(ranks, range(1))
        ranks[0][0]("os.chmod('f', 0o444)")
        watch = "import mmap, os\npage = mmap.mmap(os.open('f', 0), 1, prot=1)\nprint(flush=True)\nwhile True: page[0]"
        for watcher in [host.spawn(*harness.PYTHON, "-c", watch) for host in self.hosts]:
            watcher.stdout.readline()
        self.take_turns(ranks, range(1, 7))

    def test_hosts_share_a_file_that_was_written_outside_the_store(self) -> None:
        first, second = [host.program() for host in self.hosts]
        outside = f"../{self.a.store.name}.new"
        first.write(first.open(outside), records(range(1)))
        first(f"os.rename({outside!r}, 'f')")
        self.take_turns([(rank, rank.open()) for rank in [first, second]], range(1, 14))

    def test_a_host_that_found_no_logs_reads_the_first_logged_file(self) -> None:
        self.use("--keep-logs")
        writer, reader = self.a.program(), self.b.program()
        writer("0"), reader("0")
        for area in self.b.store.glob(".shunt/[0-9]*"):
            self.assertFalse((area / "claims").exists())
        writer.write(writer.open(), b"first")
        self.assertEqual(reader.read(reader.open()), b"first", self.b.messages())

    def test_a_killed_host_loses_no_logged_write(self) -> None:
        self.use("--keep-logs")
        writer = self.b.program()
        begin_strides(writer, writer.open(), range(300))
        writer.answer()
        self.b.kill()
        self.assertTrue(self.a.sh("cat f").encode() == records(range(300)), self.a.messages())

    def test_a_reader_goes_on_through_a_flatten_and_a_compaction(self) -> None:
        self.use("--keep-logs")
        for tool in ["flatten", "compact"]:
            self.a.sh(f"seq 100000 >{tool}; seq 100000 1<>{tool}")
            reader = self.b.program()
            file = reader.open(tool)
            self.assertEqual(reader(f"os.read({file}, 2)"), b"1\n")
            self.a.shunt(tool, tool)
            self.assertEqual(reader(f"os.fdopen({file}).read().count('\\n')"), 99999, self.b.messages())

    def test_the_server_is_a_host_too(self) -> None:
        self.b.store, self.b.prefix = self.a.store.parents[2] / "export" / self.a.store.name, []
        self.test_appends()


del Writers
