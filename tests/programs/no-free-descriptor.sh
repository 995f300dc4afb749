# With every descriptor in use, calls that need no new one on Linux still work.
# only: shunt run
python3 - <<'E'
import fcntl, os, resource, threading
def new(name): return os.open(name, os.O_RDWR | os.O_CREAT)
for name in "read", "named", "removed", "moved", "replaced":
    with open(name, "wb", 0) as file: [file.write(name.encode() * 1000) for _ in range(30)]
fresh, busy, unsynced, synchronous = new("fresh"), new("busy"), new("unsynced"), os.open("sync", os.O_WRONLY | os.O_CREAT | os.O_SYNC)
reader = os.open("read", os.O_RDONLY)
for _ in range(20): os.write(unsynced, b"u" * 9000); os.write(busy, b"b" * 10)
logs = [os.open(f"log{n}", os.O_WRONLY | os.O_CREAT | os.O_APPEND) for n in range(5)]
def append(log, count): return sum(os.write(log, b"request %d served\n" % n) for n in range(count))
for log in logs: append(log, 1000)
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
def use_up():
    try:
        while True: os.open("/dev/null", os.O_RDONLY)
    except OSError as error: assert error.errno == 24
def append_in_threads(log):
    threads = [threading.Thread(target=lambda: [os.write(log, b"at once\n") for _ in range(20000)]) for _ in range(4)]
    [thread.start() for thread in threads]; [thread.join() for thread in threads]
    return os.fstat(log).st_size
def each(*steps):
    for step in steps:
        use_up()
        print(step())
each(lambda: [os.write(fresh, b"f" * size) for size in (1, 100, 70000, 1 << 20, 5)],
     lambda: sum(os.write(busy, b"%05d" % n * 100) for n in range(1500)),
     lambda: os.fsync(busy), lambda: os.fdatasync(fresh), lambda: os.write(synchronous, b"s" * 100000),
     lambda: os.lseek(fresh, 0, os.SEEK_CUR), lambda: os.fstat(busy).st_size, lambda: os.pread(busy, 20, 700000),
     lambda: os.read(reader, 8), lambda: os.pread(reader, 8, 100001), lambda: os.read(reader, 3),
     lambda: os.ftruncate(busy, 500000), lambda: os.posix_fallocate(fresh, 0, 2 << 20),
     lambda: fcntl.lockf(busy, fcntl.LOCK_EX), lambda: fcntl.lockf(busy, fcntl.LOCK_UN),
     lambda: os.stat("named").st_size, lambda: os.truncate("named", 99), lambda: os.unlink("removed"),
     lambda: os.rename("moved", "replaced"),
     lambda: os.close(logs[0]), lambda: os.fsync(logs[1]), lambda: os.stat("log2").st_size, lambda: append(logs[3], 50000),
     lambda: append_in_threads(logs[1]), lambda: os.close(unsynced), lambda: os.close(busy), lambda: os.close(fresh), lambda: append(logs[4], 10))
E
