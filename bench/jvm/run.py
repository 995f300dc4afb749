#!/usr/bin/env python3
"""Measure Shunt for the JVM beside jfuse, JNI-FUSE, jnr-fuse and Alluxio's own FUSE daemon.

Systems take turns within each round. Tables show medians, ± half the range. It needs Maven, a C
compiler, JDK 22 or newer, libfuse2 and libfuse3; the Alluxio experiments also need root.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import alluxio_images
import memfs
import servers
from results import Table

EXPERIMENTS: dict[str, Callable[[Path, bool], Table]] = {
    "matrix": memfs.matrix,
    "ablation": memfs.ablation,
    "warm": memfs.warm,
    "alluxio": alluxio_images.reading,
    "dataloader": alluxio_images.loading,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "experiments",
        nargs="*",
        help=f"of {', '.join(EXPERIMENTS)}; by default all but the last,\nwhich needs $TORCH_PYTHON: a Python with torch, numpy and pillow",
    )
    parser.add_argument("--quick", action="store_true", help="fewer cells and rounds")
    parser.add_argument("--json", type=Path, help="also write every sample to this file")
    parser.add_argument("--no-build", action="store_true", help="use what the last run built")
    args = parser.parse_args()
    if unknown := set(args.experiments) - set(EXPERIMENTS):
        parser.error(f"no such experiment: {', '.join(sorted(unknown))}")
    if not args.no_build:
        servers.build()
    tables = {}
    for name in args.experiments or list(EXPERIMENTS)[:-1]:
        with tempfile.TemporaryDirectory(prefix="shunt-bench-") as work:
            tables[name] = EXPERIMENTS[name](Path(work), args.quick)
        print(tables[name].markdown(), flush=True)
    if args.json:
        args.json.write_text(json.dumps({name: table.json() for name, table in tables.items()}, indent=1) + "\n")


if __name__ == "__main__":
    main()
