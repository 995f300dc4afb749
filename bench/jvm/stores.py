"""The end-to-end experiments: data in Alluxio and in S3, 10 ms away, through Shunt and through other mounts."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import images
import servers
from results import Table
from servers import Command, Plan, mounted
from turns import in_turn

CLUSTERS = servers.ROOT / "java/clusters"
DELAY_MS = 10
SERVER_WARM_UPS = 8
PRIVATE_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
IMMUTABLE = "ro,cache=exclusive"
KEY, SECRET = "shunt", "not-a-secret"

# Alluxio-FUSE keeps Alluxio's metadata, as in the paper. Neither client may read the worker's files directly.
ALLUXIO_SETTINGS = {
    "alluxio.user.metadata.cache.enabled": "true",
    "alluxio.user.metadata.cache.expiration.time": "1d",
    "alluxio.user.update.file.accesstime.disabled": "true",
    "alluxio.user.short.circuit.enabled": "false",
    "alluxio.user.hostname": "localhost",
}


class Store(NamedTuple):
    """`near` and `far` go before a client's command: without the delay, and with it."""

    address: str
    near: Command
    far: Command


@contextmanager
def announcing(command: Command, log: Path) -> Iterator[tuple[int, str]]:
    """Runs a server that prints a line when it is ready, and ends with its standard input."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        if not (line := process.stdout.readline().strip()):
            sys.exit(f"a server did not start:\n{log.read_text()[-4000:]}")
        yield process.pid, line


@contextmanager
def store(command: Command, home: Path, *options: str) -> Iterator[Store]:
    def enter(pid: int) -> Command:
        return ["nsenter", f"--net=/proc/{pid}/ns/net"]

    log = home / "cluster.log"
    with (
        announcing([*command, home, *options], log) as (server, address),
        announcing([*PRIVATE_NETWORK, servers.BUILD / "delay", str(server), str(DELAY_MS)], log) as (relay, _),
    ):
        yield Store(address, enter(server), enter(relay))


def alluxio(plan: Plan) -> Table:
    work, home = plan.work, CLUSTERS / "alluxio"
    images.save(work / "images", plan)
    with store([home / "start"], work / "cluster", f"-Dload={work}/images") as cluster, ExitStack() as stack:
        port = cluster.address.rstrip("/").rpartition(":")[2]
        settings = {**ALLUXIO_SETTINGS, "alluxio.master.hostname": "localhost", "alluxio.master.rpc.port": port}
        # Alluxio 2.9's daemon does not run on a newer JDK, so all get the system's.
        java = ["java", "-Xms1g", "-Xmx4g", *(f"-D{key}={value}" for key, value in settings.items())]
        shunt: Command = [*java, "-jar", servers.SHUNT_JAR, "mount", cluster.address]
        clients: dict[str, Command] = {
            "Shunt": [*cluster.far, *shunt, work / "Shunt", "-o", IMMUTABLE],
            "Alluxio-FUSE": [
                *cluster.far,
                *java,
                f"@{home}/jvm.options",
                f"-Dalluxio.logs.dir={work}",
                "-Dalluxio.fuse.jnifuse.libfuse.version=2",
                *("-cp", f"{home}/target/classes:{(home / 'target/classpath').read_text()}"),
                "alluxio.fuse.AlluxioFuse",
                *("-m", work / "Alluxio-FUSE", "-a", "/", "--update-check", "false"),
                *("-o", f"ro,kernel_cache,{servers.PEER_CACHE}"),
            ],
        }
        command: Command = [*cluster.near, *shunt, work / "writer", "-o", "alluxio.user.metadata.cache.enabled=false"]
        writer = stack.enter_context(mounted(work / "writer", command))
        roots = {name: stack.enter_context(mounted(work / name, it)).path for name, it in clients.items()}
        directory = writer.path / "images"

        def rename(name: str) -> None:
            nonlocal directory
            directory = directory.rename(directory.with_name(name))

        # Otherwise the client that goes first would pay for the server's own compiling.
        for turn in range(SERVER_WARM_UPS):
            rename(f"warm{turn}")
            images.read_all(directory)
        return images.epochs(Table("Alluxio: 19 KB images", list(roots)), plan, roots, list(roots), rename)


def s3_clients(work: Path, s3: Store) -> dict[str, Command]:
    """Shunt, and the peers that are installed. Each keeps names, attributes and pages for good."""
    settings = f"fs.s3a.endpoint={s3.address},fs.s3a.endpoint.region=us-east-1,fs.s3a.path.style.access=true"
    clients: dict[str, Command] = {
        "Shunt": servers.shunt("s3a://bucket", work / "Shunt", f"{IMMUTABLE},{settings}"),
        "rclone": [
            *("rclone", "mount", ":s3:bucket", work / "rclone", "--config=", f"--cache-dir={work}", "--read-only"),
            *("--s3-provider=Minio", f"--s3-endpoint={s3.address}", "--s3-region=us-east-1"),
            *(f"--s3-access-key-id={KEY}", f"--s3-secret-access-key={SECRET}"),
            *("--use-server-modtime", "--no-checksum", "--dir-cache-time=24h", "--attr-timeout=24h"),
        ],
        "s3fs": [
            *("s3fs", "bucket", work / "s3fs", "-f"),
            *("-o", f"ro,url={s3.address},use_path_request_style,endpoint=us-east-1,compat_dir,tmpdir={work}"),
            *("-o", f"stat_cache_expire=86400,kernel_cache,{servers.PEER_CACHE}"),
        ],
        "mount-s3": [
            *("mount-s3", "bucket", work / "mount-s3", "--foreground", "--read-only", "--metadata-ttl=indefinite"),
            *(f"--endpoint-url={s3.address}", "--region=us-east-1", "--force-path-style"),
            "--maximum-throughput-gbps=100",
        ],
    }
    for peer in [name for name in clients if name != "Shunt" and not shutil.which(name)]:
        print(f"SKIPPED: {peer} is not installed", file=sys.stderr)
        del clients[peer]
    if len(clients) == 1:
        sys.exit("there is no peer to compare with")
    keys = ["env", f"AWS_ACCESS_KEY_ID={KEY}", f"AWS_SECRET_ACCESS_KEY={SECRET}", "AWS_EC2_METADATA_DISABLED=true"]
    return {name: [*s3.far, *keys, *command] for name, command in clients.items()}


@contextmanager
def bucket(work: Path) -> Iterator[tuple[Store, dict[str, Path]]]:
    with store([*PRIVATE_NETWORK, CLUSTERS / "s3/start"], work / "cluster") as s3, ExitStack() as stack:
        clients = s3_clients(work, s3)
        yield s3, {name: stack.enter_context(mounted(work / name, it)).path for name, it in clients.items()}


def upload(s3: Store, files: str, prefix: str) -> None:
    """`files` is a pattern of curl's."""
    signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", f"{KEY}:{SECRET}"]
    options = [
        "--no-progress-meter",
        "--fail",
        "--noproxy",
        "*",
        "--parallel",
        "-H",
        "x-amz-content-sha256:UNSIGNED-PAYLOAD",
    ]
    subprocess.run([*s3.near, "curl", *options, *signing, "-T", files, f"{s3.address}/bucket/{prefix}/"], check=True)


def duplicate(work: Path, prefix: str, copy: str) -> None:
    """MinIO keeps each object as a directory of files, so links copy a prefix in no time."""
    objects = work / "cluster/data/bucket"
    subprocess.run(["cp", "-al", objects / prefix, objects / copy], check=True)


def s3_images(plan: Plan) -> Table:
    with bucket(plan.work) as (s3, roots):
        count = images.save(plan.work / "images", plan)
        upload(s3, f"{plan.work}/images/[0-{count - 1}].png", "images")
        # Some peers list a directory only once, so all copies are there before they look.
        for name in images.directories(plan):
            duplicate(plan.work, "images", name)
        return images.epochs(Table("S3: 19 KB images", list(roots)), plan, roots, ["Shunt"], lambda _: None)


def read_whole(path: Path, size: int) -> float:
    """Returns the seconds that it took."""
    buffer = bytearray(1 << 20)
    start = time.perf_counter()
    with path.open("rb", buffering=0) as file:
        if sum(iter(lambda: file.readinto(buffer), 0)) != size:
            sys.exit(f"{path} does not have {size} bytes")
        seconds = time.perf_counter() - start
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return seconds


def s3_large_file(plan: Plan) -> Table:
    mebibytes, turns = (128, range(-1, 2)) if plan.quick else (512, range(-1, 5))
    with bucket(plan.work) as (s3, roots):
        (plan.work / "large").write_bytes(os.urandom(1 << 20) * mebibytes)
        upload(s3, str(plan.work / "large"), "original")
        for turn in turns:
            duplicate(plan.work, "original", f"copy{turn}")
        table = Table(f"S3: one file of {mebibytes} MiB", list(roots), unit="MiB/s")
        for turn in turns:
            for system in in_turn(table.systems, turn):
                seconds = read_whole(roots[system] / f"copy{turn}/large", mebibytes << 20)
                if turn >= 0:
                    table.add("read in order", system, mebibytes / seconds)
    return table
