#!/usr/bin/env python3
"""Measure each daemon's peak memory after `find` has looked at a million files through it."""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from mount_targets import known_targets, mounted

FILES_PER_DIRECTORY = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shunt", type=Path, default=Path(__file__).resolve().parent.parent / "target/release/shunt")
    parser.add_argument("--mergerfs", default=shutil.which("mergerfs") or "mergerfs", metavar="FILE")
    parser.add_argument("--directories", type=int, default=1000, help=f"of {FILES_PER_DIRECTORY} files each")
    parser.add_argument("targets", nargs="*", default=["mirror", "union", "mergerfs"])
    arguments = parser.parse_args()
    targets = {target.name: target for target in known_targets(arguments.shunt.resolve(), arguments.mergerfs)}
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        for name in ("source", "other", "mountpoint"):
            (work / name).mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "nr_inodes=0", "none", work / "source"], check=True)
        try:
            for directory in range(arguments.directories):
                (work / f"source/{directory}").mkdir()
                for index in range(FILES_PER_DIRECTORY):
                    os.mknod(f"{work}/source/{directory}/picture-{index:05}.jpg")
            for name in arguments.targets:
                with mounted(targets[name], work) as (mountpoint, daemon):
                    subprocess.run(["find", mountpoint, "-type", "f", "-size", "+1"], check=True)
                    peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon}/status").read_text())[0]
                print(f"{name}: {int(peak) >> 10} MiB", flush=True)
        finally:
            subprocess.run(["umount", "-l", work / "source"], check=True)


if __name__ == "__main__":
    main()
