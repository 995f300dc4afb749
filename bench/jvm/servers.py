"""Builds, starts and stops what the JVM benchmarks measure."""

import atexit
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = ROOT / "target/bench-jvm"
SHUNT_JAR = ROOT / "java/cli/target/shunt.jar"
NATIVE_LIBRARY = ROOT / "target/release/libshunt_jni.so"
ABLATED_LIBRARY = BUILD / "libshunt_jni_ablated.so"
LIBFUSE3 = f"/usr/lib/{platform.machine()}-linux-gnu/libfuse3.so.3"

# The peers may keep names and attributes as long as Shunt does.
PEER_CACHE = "entry_timeout=86400,attr_timeout=86400,negative_timeout=86400"
LIBFUSE2_DIRECT = f"direct_io,big_writes,max_write=131072,{PEER_CACHE}"

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Plan:
    """What an experiment is given: an empty directory, and the user's choices."""

    work: Path
    quick: bool
    peers: Sequence[Path]


@cache
def jdk() -> Path:
    """The newest JDK, on which all servers run: jfuse needs 22."""
    homes = [Path(home) for home in [os.environ.get("JAVA_HOME")] if home]

    def version(home: Path) -> int:
        return int((home / "release").read_text().split('JAVA_VERSION="')[1].split('"')[0].split(".")[0])

    homes += Path("/usr/lib/jvm").glob("*")
    newest = max((home for home in homes if (home / "bin/javac").exists()), key=version, default=None)
    if not newest or version(newest) < 22:
        sys.exit("jfuse needs JDK 22 or newer: set JAVA_HOME")
    return newest


def build() -> None:
    def run(*command: str | Path) -> None:
        subprocess.run(command, check=True, cwd=ROOT, stdout=sys.stderr)

    BUILD.mkdir(parents=True, exist_ok=True)
    run("cargo", "build", "-q", "--release", "-p", "shunt-jni", "--features", "ablation")
    shutil.copy(NATIVE_LIBRARY, ABLATED_LIBRARY)
    run("mvn", "-B", "-q", "-f", "java", "-Pclusters", "-DskipTests", "package")
    run("mvn", "-B", "-q", "-f", HERE / "peers", "dependency:copy-dependencies", f"-DoutputDirectory={BUILD}/lib")
    run(jdk() / "bin/javac", "-proc:none", "-cp", f"{BUILD}/lib/*", "-d", BUILD, *HERE.glob("peers/*.java"))
    for program in ("client", "delay"):
        run("cc", "-O2", "-pthread", "-o", BUILD / program, HERE / f"{program}.c")


def java(*arguments: str | Path) -> Command:
    return [jdk() / "bin/java", "-Xms1g", "-Xmx4g", "--enable-native-access=ALL-UNNAMED", *arguments]


def shunt(uri: str, mountpoint: Path, options: str, *flags: str) -> Command:
    return java(*flags, "-jar", SHUNT_JAR, "mount", uri, mountpoint, "-o", options)


def peer(server: str, *arguments: str | Path, ahead: Sequence[Path] = ()) -> Command:
    return java("-cp", ":".join(map(str, [*ahead, BUILD, BUILD / "lib/*"])), server, *arguments)


def jnr_jars() -> list[Path]:
    """Shunt's stand-in for jnr-fuse."""
    return [jar for module in ("jnr-fuse", "core") for jar in (ROOT / "java" / module).glob("target/*.jar")]


@contextmanager
def scratch_directories(parents: Sequence[Path]) -> Iterator[dict[str, Path]]:
    """A temporary directory in each, by its parent's name."""
    with ExitStack() as stack:
        yield {
            str(parent): Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shunt-bench-", dir=parent)))
            for parent in parents
        }


@dataclass(frozen=True)
class Server:
    path: Path
    pid: int


def is_mounted(path: Path) -> bool:
    return f" {path} " in Path("/proc/self/mounts").read_text()


@contextmanager
def mounted(path: Path, command: Command) -> Iterator[Server]:
    """Runs a server that mounts on `path` and stays in the foreground."""
    path.mkdir()
    log = path.with_name(f"{path.name}.log")
    with log.open("w") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=path.parent)
    try:
        deadline = time.monotonic() + 90
        while not is_mounted(path):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{path.name} did not mount:\n{log.read_text(errors='replace')[-4000:]}")
            time.sleep(0.05)
        yield Server(path, process.pid)
    finally:
        process.kill()
        process.wait()
        if is_mounted(path):
            subprocess.run(["fusermount3", "-uz", path], check=True)


@cache
def connections() -> Path:
    """The kernel's directory of FUSE connections. Where the system has not mounted it, we do."""
    usual = Path("/sys/fs/fuse/connections")
    if is_mounted(usual):
        return usual
    own = Path(tempfile.mkdtemp(prefix="shunt-bench-"))
    atexit.register(own.rmdir)
    subprocess.run(["mount", "-t", "fusectl", "none", own], check=True)
    atexit.register(subprocess.check_call, ["umount", own])
    return own


def files_per_second(mode: str, directory: Path, threads: int, files: int, size: int) -> float:
    command: Command = [BUILD / "client", mode, directory, str(threads), str(files), str(size)]
    device = directory.stat().st_dev
    waiting = connections() / str(os.minor(device)) / "waiting"
    environment = {"WAITING": str(waiting)} if os.major(device) == 0 and waiting.exists() else {}
    return files / float(subprocess.check_output(command, timeout=300, env=environment))
