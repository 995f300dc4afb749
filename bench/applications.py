#!/usr/bin/env python3
"""Other people's benchmarks and applications, as whole commands: bare, by default and with --keep-logs, in turns.

bench/applications.py [--quick] [--on ext4|CephFS] [--only TEXT] [--write]

Four ranks run under Open MPI, and each way's files are compared with bare's, byte for byte. It needs
Debian's fio, lammps, libhdf5-openmpi-dev and libpnetcdf-dev; `ior` and `mdtest` on the PATH, built from
IOR's source; and in $TORCH_PYTHON a Python with PyTorch 2.5 or newer, such as conda-forge's. A row whose
program is missing is skipped, with a message. TMPDIR is the local file system.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from checkpoint import REPOSITORY, SHUNT, cephfs, number, output_of, spread
from memory import warm_memory
from pages import record, recorded, rewrite, table
from turns import in_turn_both_ways, median_ratio

SOURCES, RANKS = REPOSITORY / "bench/applications", 4
WAYS = {"bare": None, "Shunt": [], "`--keep-logs`": ["--keep-logs"]}
SYSTEMS = ["ext4", "CephFS"]
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}


@dataclass(frozen=True)
class Work:
    # For a shell. `$n` is how much it does, `$rank` its rank, and `$scratch` a local directory.
    command: str
    # `$n` on each of the systems.
    counts: tuple[int, int]
    # It reads back what the command wrote, and has a row of its own.
    check: str = ""
    # What is different in each run.
    uncompared: str = ".shunt"


def ior(options: str, counts: tuple[int, int], is_checked: bool = True) -> Work:
    common = f"ior {options} -o file -k -C -G 27 -l incompressible"
    return Work(f"{common} -w -e", counts, f"{common} -r -R" if is_checked else "")


EASY, HARD = "-F -t 1m -b ${n}m", "-t 47008 -b 47008 -s $n"
FIO = "fio --name=f --filename=f --thread --create_on_open=1 --fallocate=none --buffer_pattern=$((rank + 1)) --end_fsync=1"
WORKS = {
    "ior-easy, POSIX": ior(f"-a POSIX {EASY}", (256, 64)),
    "ior-easy, MPI-IO": ior(f"-a MPIIO {EASY}", (256, 64), False),
    "ior-hard, POSIX": ior(f"-a POSIX {HARD}", (5000, 1000)),
    "ior-hard, MPI-IO": ior(f"-a MPIIO {HARD}", (5000, 1000), False),
    "ior-hard, MPI-IO with collective buffering": ior(f"-a MPIIO -c {HARD}", (5000, 1000), False),
    "mdtest-easy": Work("mdtest -F -u -L -n $n -d .", (5000, 100)),
    "mdtest-hard": Work("mdtest -F -w 3901 -e 3901 -n $n -d .", (2000, 25)),
    "fio, 4 KiB strides": Work(
        f"{FIO} --rw=write:12k --offset=$((4 * rank))k --size=$((4 * n))m --io_size=${{n}}m", (128, 6)
    ),
    "fio, 4 KiB at random": Work(f"{FIO} --rw=randwrite --offset=$((n * rank))m --size=${{n}}m", (64, 3)),
    "HDF5, independent": Work("$scratch/hdf5 $n independent", (4096, 128)),
    "HDF5, independent, 3-D": Work("$scratch/hdf5 $n independent 3-D", (4096, 256)),
    "HDF5, collective": Work("$scratch/hdf5 $n collective", (4096, 512)),
    "PnetCDF, independent": Work("$scratch/pnetcdf $n independent", (4096, 128)),
    "PnetCDF, collective": Work("$scratch/pnetcdf $n collective", (2048, 64)),
    "LAMMPS, dumps and restarts": Work(f"lmp -in {SOURCES}/lammps.in -var steps $n -log none", (100, 100)),
    "PyTorch, a distributed checkpoint": Work(
        f"$TORCH_PYTHON {SOURCES}/pytorch.py $n $scratch/meeting", (128, 64), uncompared=".metadata"
    ),
}


def build(scratch: Path) -> None:
    for name, compiler in {"hdf5": ["h5pcc.openmpi", "-shlib"], "pnetcdf": ["mpicc.openmpi"]}.items():
        if shutil.which(compiler[0]):
            command = [*compiler, "-O2", str(SOURCES / f"{name}.c"), "-o", name, *["-lpnetcdf"] * (name == "pnetcdf")]
            subprocess.run(command, cwd=scratch, check=False)


def seconds(command: str, options: list[str] | None, stores: list[Path]) -> float:
    """On one host `shunt run` starts the launcher. On two, the launcher starts it for each rank."""
    wrap = [] if options is None else [SHUNT, "run", ".", *options, "--"]
    script = "rank=$OMPI_COMM_WORLD_RANK; "
    if len(stores) > 1:
        script += (
            f"set -- {shlex.join(map(str, stores))}; shift $((rank % 2)); cd $1; export SHUNT_HOST=h$((rank % 2)); "
        )
        command, wrap = f"{shlex.join(wrap)} {command}", []
    Path(os.environ["scratch"], "meeting").unlink(missing_ok=True)
    start, launch = (
        time.perf_counter(),
        [*wrap, "mpirun.openmpi", "-n", str(RANKS), "sh", "-c", f"{script}exec {command}"],
    )
    done = subprocess.run(launch, cwd=stores[0], capture_output=True, text=True, check=False)
    if done.returncode or "ncorrect data" in done.stdout + done.stderr:
        sys.exit(f"`{command}` failed\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def measure(work: Work, mounts: list[Path], repeats: int) -> list[dict[str, list[float]]]:
    """The times of the command, and of its check."""
    commands = list(filter(None, [work.command, work.check]))
    times: list[dict[str, list[float]]] = [{way: [] for way in WAYS} for _ in commands]
    with tempfile.TemporaryDirectory(dir=mounts[0]) as top:
        for repeat in range(repeats):
            for way in in_turn_both_ways(list(WAYS), repeat):
                options = WAYS[way]
                is_expected = repeat == 0 and options is None
                stores = [mount / Path(top).name / ("expected" if is_expected else "store") for mount in mounts]
                stores[0].mkdir()
                warm_memory(1280 << 20)
                for command, each in zip(commands, times, strict=True):
                    each[way].append(seconds(command, options, stores))
                if repeat == 0 and not is_expected:
                    reader = [SHUNT, "run", stores[0], "--"] if options else []
                    output_of(*reader, "diff", "-rq", "-x.shunt", f"-x{work.uncompared}", stores[0], f"{top}/expected")
                if not is_expected:
                    shutil.rmtree(stores[0])
            shutil.rmtree(Path(top, "expected"), ignore_errors=True)
    return times


def rows(system: str, given: list[Path] | None, arguments: argparse.Namespace) -> Iterator[list[str]]:
    for label, work in ((label, work) for label, work in WORKS.items() if arguments.only in label):
        if not shutil.which(os.path.expandvars(work.command.split()[0])):
            print(f"SKIPPED {label}: {work.command.split()[0]} is missing", file=sys.stderr)
            continue
        os.environ["n"] = str(max(1, work.counts[SYSTEMS.index(system)] // (4 if arguments.quick else 1)))
        # A cluster that is still purging one row's files would slow the next.
        with nullcontext(given) if given else cephfs(2) as mounts:
            measured = measure(work, mounts, 1 if arguments.quick else arguments.repeats)
        for name, times in zip([label, f"{label}, read and checked"], measured, strict=False):
            bare, *others = times.values()
            row = [name, *map(spread, times.values()), *(number(median_ratio(bare, each)) for each in others)]
            print(*row, sep=" | ", file=sys.stderr)
            yield row


def summary() -> str:
    files = [recorded(f"applications-{system.lower()}") for system in SYSTEMS]
    head = ["times as fast as bare", *(f"{system}{way}" for system in SYSTEMS for way in ["", ", `--keep-logs`"])]
    names = (name for name in files[0] if name in files[1])
    return table(head, ([name, *(cell for each in files for cell in list(each[name].values())[-2:])] for name in names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="one run of each, with a quarter of the work")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--on", choices=SYSTEMS, help="only this file system")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the rows whose label has this")
    parser.add_argument("--mounts", type=Path, nargs=2, help="two mounts of one directory, in place of a new CephFS")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/")
    arguments = parser.parse_args()
    if arguments.write and arguments.only:
        parser.error("--write needs all rows")
    with tempfile.TemporaryDirectory() as made:
        scratch = Path(made)
        os.environ.update(ENVIRONMENT, scratch=made)
        build(scratch)
        for system in [arguments.on] if arguments.on else SYSTEMS:
            head = [
                f"on {system}",
                *(f"{way}, s" for way in WAYS),
                *(f"{way}, times as fast" for way in list(WAYS)[1:]),
            ]
            text = table(head, rows(system, [scratch] if system == "ext4" else arguments.mounts, arguments))
            print(text, end="\n\n")
            if arguments.write:
                record(f"applications-{system.lower()}", text)
                rewrite("performance.md", "applications", summary())


if __name__ == "__main__":
    main()
