"""What bench/mount.py measures. The steps are in mount.c, apart from those that run real programs."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Workload:
    title: str
    step: str
    threads: int = 1
    # Runs for a fixed time on warm caches, rather than a fixed number of steps on a fresh mount.
    warm: bool = False
    writes: bool = False
    # How many steps, as a multiple of the number of small files.
    scale: float = 1
    # It needs the files that `create` makes.
    after_create: bool = False
    # Or "user", who owns the new directories and nothing else.
    caller: str = "root"


DATA = {
    "read-small": Workload("sequential read, 4 KiB", "read-small", warm=True),
    "read-chunks": Workload("sequential read, 1 MiB", "read-chunks", warm=True),
    "read-small-32": Workload("sequential read, 4 KiB, 32 threads, one file", "read-small", 32, warm=True),
    "read-parts-32": Workload("sequential read, 4 KiB, 32 threads and files", "read-parts", 32, warm=True),
    "random-read": Workload("random read, 4 KiB", "random-read", warm=True),
    "random-read-32": Workload("random read, 4 KiB, 32 threads", "random-read", 32, warm=True),
    "write-small": Workload("sequential write, 4 KiB", "write-small", writes=True, scale=3),
    "write-chunks": Workload("sequential write, 1 MiB", "write-chunks", writes=True, scale=0.03),
    "write-parts-32": Workload(
        "sequential write, 4 KiB, 32 threads and files", "write-small", 32, writes=True, scale=3
    ),
    "random-write": Workload("random write, 4 KiB", "random-write", warm=True, writes=True),
    "random-write-32": Workload("random write, 4 KiB, 32 threads", "random-write", 32, warm=True, writes=True),
}

FILES = {
    "create": Workload("create", "create", writes=True),
    "create-32": Workload("create, 32 threads", "create", 32, writes=True),
    "first-read": Workload("first read", "read"),
    "first-read-32": Workload("first read, 32 threads", "read", 32),
    "read": Workload("warm read", "read", warm=True),
    "first-stat": Workload("first stat", "stat"),
    "stat": Workload("warm stat", "stat", warm=True),
    "missing": Workload("warm stat of a missing name", "missing", warm=True),
    "first-list": Workload("first listing", "list"),
    "first-list-long": Workload("first listing with stat", "list-long"),
    "list": Workload("warm listing", "list", warm=True),
    "rename": Workload("rename", "rename", writes=True, after_create=True),
    "delete": Workload("delete", "delete", writes=True, after_create=True),
    "delete-32": Workload("delete, 32 threads", "delete", 32, writes=True, after_create=True),
}

USER = {
    f"user-{key}": replace(FILES[key], caller="user")
    for key in ("create", "first-read", "read", "stat", "rename", "delete")
}

SERVERS = {
    "file-server": Workload("file server, 50 threads", "file-server", 50, writes=True, scale=0.25),
    "web-server": Workload("web server, 100 threads", "web-server", 100, writes=True, scale=0.25),
    "tar": Workload("tar -xf of a source tree", "tar", writes=True),
}

# Too slow for a quick run, and reported in seconds.
LINUX = {
    "unpack": Workload("unpack Linux", "unpack", writes=True),
    "build": Workload("build tinyconfig", "build", writes=True),
}

GROUPS = {"data": DATA, "files": FILES, "user": USER, "servers": SERVERS, "linux": LINUX}
WORKLOADS = DATA | FILES | USER | SERVERS | LINUX
