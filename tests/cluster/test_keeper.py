"""The keeper's chores, and many ranks on many hosts."""

import json

import harness
from harness import eventually


class Keeper(harness.TwoHosts):
    def test_an_idle_writer_is_published_by_the_keeper_that_is_left(self) -> None:
        first, writer = self.a.program(), self.a.program()
        file = writer.open()
        for text in [b"before", b"after!"]:
            writer.write(file, text)
            eventually(lambda: self.b.shunt("cat", "f") == text.decode())  # noqa: B023
            first.end()

    def test_a_killed_writer_is_published_when_its_job_ends(self) -> None:
        busy = self.a.program()
        busy.write(busy.open(), b"!", 100_000)
        die = "import os; os.pwrite(os.open('f', os.O_WRONLY), b'x' * 100_000, 0); os.kill(os.getpid(), 9)"
        self.a.run(*harness.PYTHON, "-c", die).wait()
        self.assertEqual(self.b.shunt("cat", "f")[:100_000], "x" * 100_000)

    def test_the_logs_of_an_unlinked_file_go_after_its_last_descriptor(self) -> None:
        del self.a.variables["SHUNT_HOST"]
        program = self.a.program()
        program.write(program.open(), b"x" * 100_000)
        program.end()
        program = self.a.program()
        with (self.a.store / "f").open():
            program("os.unlink('f')")
            self.assertNotEqual(self.logs(), [])
        eventually(lambda: not self.logs())

    def test_nothing_stays_behind_a_job(self) -> None:
        self.a.sh("printf text >f; (sleep 0.3; printf ' later' >>f) >/dev/null &")
        eventually(lambda: not self.a.processes())
        self.assertEqual(self.b.shunt("cat", "f"), "text later")

    def test_many_hosts_need_few_backing_files(self) -> None:
        options = ["--only=logs", "--json", "--repeats=1", "--bytes=4M", "--sizes=1K", "--processes=64"]
        report = json.loads(self.a.shunt("bench", "checkpoint", *options, *[self.a.store] * 16))
        [run] = report["rows"][0]["logs"]
        self.assertEqual(run["wrong_records"], 0)
        self.assertLess(run["backing_files"], 3 * 64 + 7 * 16 + 30)
