#!/usr/bin/env python3
"""Measure Shunt for the JVM beside jfuse, JNI-FUSE, jnr-fuse, Alluxio's own FUSE daemon, and mounts of S3.

Systems take turns within each round. Prints Markdown tables of medians, ± half the range. It needs
root, Maven, a C compiler, JDK 22 or newer, libfuse2 and libfuse3. `alluxio` and `s3` need a Python with
torch, numpy and pillow: this one, /usr/bin/python3, or $TORCH_PYTHON. `s3` and `s3-large` need minio and
curl, and measure those of rclone, s3fs and mount-s3 that are installed.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))

import memfs
import servers
import stores
from pages import record, recorded, rewrite, table
from plot import draw_matrix
from results import Table
from servers import Plan

PAGE = servers.ROOT / "docs/performance-jvm.md"
PLOT = PAGE.with_suffix(".svg")

EXPERIMENTS: dict[str, Callable[[Plan], Table]] = {
    "matrix": memfs.matrix,
    "ablation": memfs.ablation,
    "jnr": memfs.jnr_classes,
    "warm": memfs.warm,
    "alluxio": stores.alluxio,
    "s3": stores.s3_images,
    "s3-large": stores.s3_large_file,
}
# The page's rows: a label, an experiment, and which of its ratios.
SUMMARY = [
    ("MemFS, all sizes and threads", "matrix", "all"),
    ("a jnr-fuse file system, unchanged", "jnr", "all"),
    ("warm small files", "warm", "read"),
    ("Alluxio, just mounted", "alluxio", "just mounted"),
    ("Alluxio, a first epoch", "alluxio", "first epoch"),
    ("Alluxio, a later epoch", "alluxio", "later epoch"),
    ("S3, just mounted", "s3", "just mounted"),
    ("S3, a first epoch", "s3", "first epoch"),
    ("S3, a later epoch", "s3", "later epoch"),
    ("S3, one large file", "s3-large", "read in order"),
]


def summary() -> str:
    rows = []
    for label, name, ratio in SUMMARY:
        peers = dict(list(recorded(f"jvm-{name}")[f"Shunt ÷ other, {ratio}"].items())[2:])
        rows.append([label, "; ".join(peers), "; ".join(peers.values())])
    return table(["work", "against", "times as fast"], rows)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="*", help=f"of {', '.join(EXPERIMENTS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="fewer cells and rounds")
    parser.add_argument(
        "--peer",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a writable directory to measure too, in `matrix` and `warm`; may be repeated",
    )
    parser.add_argument("--write", action="store_true", help=f"replace the tables and the plot of docs/{PAGE.name}")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample to FILE")
    parser.add_argument("--no-build", action="store_true", help="use what the last run built")
    args = parser.parse_args()
    if unknown := set(args.experiments) - set(EXPERIMENTS):
        parser.error(f"no such experiment: {', '.join(sorted(unknown))}")
    for peer in args.peer:
        if not (peer.is_dir() and os.access(peer, os.W_OK)):
            parser.error(f"--peer {peer} is not a writable directory")
    if os.geteuid() != 0:
        parser.error("this needs root, for the kernel's count of waiting requests and for the stores' private networks")
    return args


def main() -> None:
    args = parse_arguments()
    # Leave by an exception, so that the servers are stopped and unmounted.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if not args.no_build:
        servers.build()
    tables = {}
    for name in args.experiments or EXPERIMENTS:
        with tempfile.TemporaryDirectory(prefix="shunt-bench-") as work:
            tables[name] = EXPERIMENTS[name](Plan(Path(work), args.quick, [peer.resolve() for peer in args.peer]))
        print(tables[name].markdown(), flush=True)
        if args.write:
            record(f"jvm-{name}", tables[name].markdown())
            rewrite(PAGE.name, "summary", summary())
            if name == "matrix":
                PLOT.write_text(draw_matrix(tables[name]))
    if args.json:
        args.json.write_text(json.dumps({name: each.json() for name, each in tables.items()}, indent=1) + "\n")


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.SubprocessError) as error:
        sys.exit(f"{sys.argv[0]}: {error}")
