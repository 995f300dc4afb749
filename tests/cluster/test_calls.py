"""Hosts take turns with every call that changes a file or looks at it. Twins without Shunt make the same calls on ext4."""

import os
import random
import tempfile
from pathlib import Path

import harness
from harness import Host, Program
from programs import calls

STEPS_A_FILE = 6


def methods(group: type) -> list[str]:
    return [name for name in vars(group) if not name.startswith("_")]


class Calls(harness.TwoHosts):
    files = int(os.environ.get("SHUNT_TEST_FILES", "25"))
    # What the file system refuses.
    left_out: tuple[str, ...] = ()

    def check(self, *options: str) -> None:
        self.use(*options)
        # The NFS rig's own files are on overlayfs, which ignores RWF_APPEND.
        on_ext4 = Path(tempfile.mkdtemp(dir=os.environ.get("NFS_EXPORT", self.scratch)))
        plain = Host("plain", on_ext4, self.scratch / "plain.messages")
        self.addCleanup(plain.kill)
        command = [*harness.PYTHON, "-c", Path(calls.__file__).read_text() + harness.INTERPRETER]
        choose = random.Random(self.id() + os.environ.get("SEED", ""))
        ranks = [(host.name, Program(host.run(*command)), Program(plain.spawn(*command))) for host in self.hosts * 2]
        changes, looks = [
            [name for name in methods(group) if name not in self.left_out] for group in [calls.Changes, calls.Looks]
        ]
        wrong = []
        for number in range(self.files):
            steps = [(rank, f"use('f{number}')") for rank in ranks]
            for _ in range(STEPS_A_FILE):
                how = choose.choice(choose.choice([changes, changes[:4]]))
                steps.append((choose.choice(ranks), f"change({how!r}, {choose.getrandbits(20)})"))
                steps += [(choose.choice(ranks), f"look({choose.choice(looks)!r})") for _ in range(choose.randrange(3))]
            history = []
            for (host, program, twin), call in steps + [(rank, "look('read')") for rank in ranks]:
                found, expected = program(call), twin(call)
                history.append(f"{host}: {call}")
                if found != expected:
                    wrong.append(f"{'; '.join(history[len(ranks) :])} gave {found}, not {expected}")
                    break
        self.assertFalse(wrong, "\n\n".join(["", *wrong, self.a.messages(), self.b.messages()]))

    def test_default(self) -> None:
        self.check()

    def test_eager(self) -> None:
        self.check("--eager")

    def test_logs(self) -> None:
        # That would flatten the file, which is refused while another host writes it.
        self.left_out += ("store_in_mapping",)
        self.check("--keep-logs")


class Local(Calls):
    pass


class Ceph(harness.OnCeph, Calls):
    pass


class Nfs(harness.OnNfs, Calls):
    files = Calls.files // 3
    left_out = ("punch_hole",) if ",vers=3," in Path("/proc/self/mounts").read_text() else ()


del Calls
