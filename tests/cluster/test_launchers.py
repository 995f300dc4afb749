"""MPI programs with each rank a host, and both orders of `shunt run` and its launcher."""

import itertools
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import harness
from harness import PYTHON, REPOSITORY, SHUNT, eventually, need, slow

MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "UCX_TLS": "self,sm",
    "HYDRA_IFACE": "lo",
}
# Ranks write 1000 records each, in strides, and end when their input does.
STRIDES = """import os, sys
rank, ranks = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
file = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT, 0o644)
for index in range(rank, 1000 * ranks, ranks):
    os.pwrite(file, b"%99d\\n" % index, 100 * index)
print("written", flush=True)
if sys.argv[2:]:
    os.read(os.pipe()[0], 1)
"""
RECORDS = b"".join(b"%99d\n" % index for index in range(4000))
# scripts/check-hosts builds the programs before it starts the emulated machine.
BUILT = tempfile.TemporaryDirectory()


@cache
def build(name: str, mpi: str) -> Path:
    program = Path(os.environ.get("SHUNT_TEST_BUILT", BUILT.name), f"{name}.{mpi}")
    compiler = [f"h5pcc.{mpi}", "-shlib"] if name == "hdf5" else [f"mpicc.{mpi}"]
    need(shutil.which(compiler[0]), compiler[0])
    if not program.exists():
        source, libraries = Path(__file__).with_name("programs") / f"{name}.c", ["-lpnetcdf"] * (name == "pnetcdf")
        subprocess.run([*compiler, source, "-o", program, *libraries], check=True, cwd=program.parent)
    return program


def build_all() -> None:
    for name, mpi in [*itertools.product(["hdf5", "mpi-io"], ["openmpi", "mpich"]), ("pnetcdf", "openmpi")]:
        build(name, mpi)


class Programs(harness.TwoHosts):
    ways = ("", "--eager", "--keep-logs --flatten")

    def launch(self, mpi: str, *command: str | Path, before=()) -> None:
        self.a.variables |= MPI
        printed = self.a.output_of(self.a.spawn(*before, f"mpirun.{mpi}", "-n", "2", *command))
        self.assertEqual((printed, self.a.messages()), ("0 wrong\n" * 2, ""))

    def check(self, name: str, mpi: str) -> None:
        program, self.a.prefix = build(name, mpi), []
        self.launch(mpi, "-wdir", self.scratch, program)
        own_host = f"""rank=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}; stores=({self.a.store} {self.b.store})
            cd ${{stores[rank]}}; SHUNT_HOST=h$rank exec "$@" """
        for options in self.ways:
            self.launch(mpi, "bash", "-c", own_host, "-", SHUNT, "run", ".", *options.split(), "--", program)
            self.assertTrue(self.contents(self.b, "out") == (self.scratch / "out").read_bytes(), options)
            (self.b.store / "out").unlink()
            list(self.a.store.iterdir())

    def test_hdf5_under_open_mpi(self) -> None:
        self.check("hdf5", "openmpi")

    @slow
    def test_hdf5_under_mpich(self) -> None:
        self.check("hdf5", "mpich")

    @slow
    def test_mpi_io_under_open_mpi(self) -> None:
        self.check("mpi-io", "openmpi")

    def test_mpi_io_under_mpich(self) -> None:
        self.check("mpi-io", "mpich")

    @slow
    def test_pnetcdf(self) -> None:
        self.check("pnetcdf", "openmpi")


class Local(Programs):
    def test_ranks_below_shunt_run_get_a_keeper_on_their_own_host(self) -> None:
        own_host = 'SHUNT_HOST=h${OMPI_COMM_WORLD_RANK:-$PMI_RANK} exec "$0"'
        for mpi in ["openmpi", "mpich"]:
            outer = [SHUNT, "run", ".", "--keep-logs", "--"]
            self.launch(mpi, "sh", "-c", own_host, build("mpi-io", mpi), before=outer)
            self.assertIn('"hosts":["h0","h1"]', self.a.shunt("info", "--json", "out").replace(" ", ""))
            self.a.sh("rm out")

    def test_a_program_on_another_host_keeps_its_name_and_arguments(self) -> None:
        show = "import sys; print(sys.orig_argv[::3]); sys.exit(3)"
        moved = self.a.run("bash", "-c", 'SHUNT_HOST=b exec -a odd /usr/bin/python3 -c "$0" "-x y"', show)
        self.assertEqual((moved.communicate()[0], moved.returncode), ("['odd', '-x y']\n", 3))
        self.assertTrue(list(self.a.store.glob(".shunt/*/hosts/b")))

    def ranks_on_two_nodes(self, prelude: str) -> None:
        """What `srun` would do, with `prelude` before each rank on the second node."""
        self.a.sh(f"""export SLURM_STEP_NUM_NODES=2 SLURM_NTASKS=4
            for rank in 0 1 2 3; do (
                ((rank < 2)) || {prelude}
                SLURM_PROCID=$rank SHUNT_HOST=n$((rank / 2)) exec {" ".join(PYTHON)} {self.scratch}/strides.py f
            ) & done; wait""")

    def test_files_are_logged_only_if_every_node_is_under_shunt(self) -> None:
        (self.scratch / "strides.py").write_text(STRIDES)
        self.ranks_on_two_nodes(":")
        self.assert_logged("f")
        self.assertEqual((self.a.sh("cat f; rm f").encode(), self.a.messages()), (RECORDS, ""))
        # This program takes the library out of its environment, as a node that lacks it would.
        outside = f"exec busybox env -u LD_PRELOAD SLURM_PROCID=$rank {' '.join(PYTHON)} {self.scratch}/strides.py f"
        self.ranks_on_two_nodes(outside)
        self.assertEqual((self.a.store / "f").read_bytes(), RECORDS)
        self.assertEqual(self.a.messages().count("some ranks are not under Shunt"), 1)
        self.assertEqual(list(self.a.store.glob(".shunt/*/launch.*")), [])


@slow
class Ceph(harness.OnCeph, Programs):
    pass


class Nfs(harness.OnNfs, Programs):
    ways = ("", "--keep-logs --flatten")

    def setUp(self) -> None:
        super().setUp()
        # On NFS, MPI locks the file for each of HDF5's values. Under emulation all of them take ten minutes.
        self.a.variables["FEW_VALUES"] = "1"


@slow
class Slurm(harness.TwoHosts):
    @classmethod
    def setUpClass(cls) -> None:
        need(os.geteuid() == 0, "root")
        cls.cluster = cls.enterClassContext(tempfile.TemporaryDirectory())
        subprocess.run([REPOSITORY / "scripts/slurm.sh", "up", cls.cluster], check=True, stdout=subprocess.DEVNULL)
        cls.addClassCleanup(subprocess.run, [REPOSITORY / "scripts/slurm.sh", "down", cls.cluster], check=True)

    def setUp(self) -> None:
        super().setUp()
        (self.scratch / "strides.py").write_text(STRIDES)
        self.strides = f"{' '.join(PYTHON)} {self.scratch}/strides.py f"
        self.run_shunt = f"{SHUNT} run {self.a.store}"

    def begin(self, script: str) -> "subprocess.Popen[str]":
        return self.a.spawn(REPOSITORY / "scripts/slurm.sh", "run", self.cluster, "--", "bash", "-euc", script)

    def expect_records(self, script: str) -> None:
        self.a.output_of(self.begin(script))
        self.assertTrue((self.a.store / "f").read_bytes() == RECORDS, script)
        (self.a.store / "f").unlink()

    def test_both_orders(self) -> None:
        for options in ["--eager", "--keep-logs --flatten"]:
            self.expect_records(f"srun -N2 -n4 {self.run_shunt} {options} -- {self.strides}")
            self.expect_records(f"{self.run_shunt} {options} -- srun -N2 -n4 {self.strides}")
        self.assertEqual(self.a.messages(), "")

    def test_a_node_lacks_the_library(self) -> None:
        prolog = self.scratch / "prolog"
        prolog.write_text("#!/bin/sh\n[ $SLURMD_NODENAME = n1 ] || echo export LD_PRELOAD=/absent/libshunt.so\n")
        prolog.chmod(0o755)
        for options in ["--eager", "--keep-logs"]:
            self.expect_records(f"{self.run_shunt} {options} -- srun -N2 -n4 --task-prolog={prolog} {self.strides}")

    def test_a_cancelled_job_leaves_complete_files(self) -> None:
        for signal, afterwards in [("", ":"), ("--signal=KILL", f"{self.run_shunt} -- true")]:
            job = self.begin(f"srun -N2 -n4 {self.run_shunt} --eager -- {self.strides} wait")
            self.assertEqual([job.stdout.readline() for _ in range(4)], ["written\n"] * 4)
            self.a.output_of(self.begin(f"scancel {signal} $(squeue -ho %i)"))
            job.wait()
            eventually(lambda: not self.a.output_of(self.begin("squeue -h")))
            self.expect_records(afterwards)

    def test_hdf5_and_doctor(self) -> None:
        hdf5 = f"srun -N2 -n2 --mpi=pmi2 {self.run_shunt} --eager -- {build('hdf5', 'mpich')}"
        self.a.variables |= MPI
        self.assertEqual(self.a.output_of(self.begin(hdf5)), "0 wrong\n" * 2)
        report = self.a.output_of(self.begin(f"srun -N2 -n2 {SHUNT} doctor {self.a.store}"))
        self.assertEqual(report.count("yes  the hosts reach each other: 2"), 2, report)


del Programs
