"""The mounts that bench/mount.py and bench/mount_memory.py compare."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mount_report import BARE

ANYBODY = ("root", "user")


@dataclass(frozen=True)
class Target:
    name: str
    # With {source}, {other}, {other_disk} and {mountpoint}; empty for a directory that is there already.
    command: tuple[str, ...] = ()
    directory: Path | None = None
    read_only: bool = False
    # It is mounted over its source.
    in_place: bool = False
    # Unpacking and building Linux take minutes, so few targets do.
    linux_steps: tuple[str, ...] = ()
    callers: tuple[str, ...] = ("root",)


def mergerfs_options(program: str) -> str:
    """Its fastest: passthrough where it has that. An older one needs use_ino, or tar fails on the Linux source."""
    said = subprocess.run([program, "-V"], capture_output=True, check=False).stdout if shutil.which(program) else b""
    version = re.search(rb"(\d+)\.(\d+)", said.partition(b"\n")[0])
    if said and not version:
        raise SystemExit(f"{program} -V gives no version, so whether it can pass data through is unknown")
    has_passthrough = version and (int(version[1]), int(version[2])) >= (2, 41)
    return "passthrough.io=rw,cache.files=auto-full" if has_passthrough else "use_ino"


def known_targets(shunt: Path, mergerfs: str) -> list[Target]:
    def ours(kind: str, options: str, source: str = "{source}") -> tuple[str, ...]:
        return (str(shunt), "mount", "-f", kind, source, "{mountpoint}", "-o", options)

    view, pool = "perms=a+rD", "category.create=ff,minfreespace=1M"
    private = () if os.geteuid() == 0 else ("--no-allow-other",)
    shared = ",allow_other" if os.geteuid() == 0 else ""
    peer_pool = (
        mergerfs,
        "-f",
        "-o",
        f"{pool}{shared},{mergerfs_options(mergerfs)}",
        "{source}:{other}",
        "{mountpoint}",
    )
    return [
        Target(BARE, linux_steps=("unpack", "build"), callers=ANYBODY),
        Target("mirror", ours("mirror", "cache=auto"), linux_steps=("unpack", "build")),
        Target("ro,exclusive", ours("mirror", "ro,cache=exclusive"), read_only=True),
        Target("bind", ours("bind", view + shared), callers=ANYBODY),
        Target("bindfs", ("bindfs", "-f", *private, "-o", view, "{source}", "{mountpoint}"), callers=ANYBODY),
        Target("union", ours("union", pool + shared, "{source}:{other}"), callers=ANYBODY),
        Target(
            "posix-acl=false", ours("union", f"{pool}{shared},posix-acl=false", "{source}:{other}"), callers=("user",)
        ),
        Target("moveonenospc", ours("union", f"{pool}{shared},moveonenospc=true", "{source}:{other_disk}")),
        Target("mergerfs", peer_pool, linux_steps=("unpack",), callers=ANYBODY),
        Target("audit", ours("audit", "cache=auto")),
        Target("loggedfs", ("loggedfs", "-f", "{mountpoint}"), in_place=True),
    ]


@contextmanager
def mounted(target: Target, work: Path) -> Iterator[tuple[Path, int]]:
    """Mounts work/source afresh, so that the kernel has nothing cached. Yields the mountpoint and the daemon's id."""
    mountpoint = work / ("source" if target.in_place else "mountpoint")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other_disk:
        # Branches with different modes would keep a union from caching names.
        shutil.copymode(work / "source", other_disk)
        places = {"source": work / "source", "other": work / "other", "mountpoint": mountpoint}
        command = [word.format(other_disk=other_disk, **places) for word in target.command]
        # In the foreground, every daemon has our priority and our scheduling group.
        with (work / "output").open("w") as output:
            daemon = subprocess.Popen(command, stdout=output, stderr=output, cwd=work)
        while not mountpoint.is_mount():
            if daemon.poll() is not None:
                sys.exit(f"{target.name} did not mount: {(work / 'output').read_text()}")
            time.sleep(0.002)
        try:
            # Let the daemon finish starting its threads.
            time.sleep(0.03)
            yield mountpoint, daemon.pid
        finally:
            subprocess.run(["fusermount3", "-uz", mountpoint], check=True)
            try:
                daemon.wait(1)
            except subprocess.TimeoutExpired:
                # mergerfs 2.42 sometimes hangs as it ends.
                daemon.kill()
                daemon.wait()
