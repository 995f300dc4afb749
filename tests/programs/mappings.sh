# Each kind of mapping, beside writes.
# only: shunt run
seq 30000 | tee private shared written > grown
python3 - <<'E'
import ctypes, mmap, os
fd = os.open("private", os.O_RDWR)
private = mmap.mmap(fd, 0, flags=mmap.MAP_PRIVATE); private[:3] = b"own"
print(private[:8], os.pread(fd, 8, 0), private[-6:])
print(all(os.pwrite(fd, b"%03d" % n, 99999) and private[99999:100002] == b"%03d" % n for n in range(400)))

shared = mmap.mmap(os.open("shared", os.O_RDONLY), 8192, prot=mmap.PROT_READ, offset=4096)
os.pwrite(os.open("shared", os.O_WRONLY), b"seen", 4096); print(shared[:8])
if not os.fork():
    fd = os.open("shared", os.O_WRONLY)
    for at in range(50): os.pwrite(fd, b"c", 5000 + at)
    os._exit(0)
os.wait(); print(shared[900:960])

fd = os.open("written", os.O_RDWR); os.lseek(fd, 100, 0)
reading = mmap.mmap(os.open("written", os.O_RDONLY), 0, prot=mmap.PROT_READ)
writing = mmap.mmap(fd, 0); writing[:6] = b"mapped"; os.write(fd, b"after")
print(reading[:8], os.pread(fd, 8, 0), writing[98:108], os.lseek(fd, 0, 1))

libc, fd = ctypes.CDLL(None, use_errno=True), os.open("private", os.O_WRONLY)
for size, kind in (0, mmap.MAP_PRIVATE), (1, 0): print(libc.mmap(None, size, mmap.PROT_READ, kind, fd, None), ctypes.get_errno())

fd = os.open("grown", os.O_WRONLY | os.O_APPEND)
for _ in range(3):
    os.write(fd, b"tail" * 2000)
    with open("grown", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view: print(len(view), view[-5:])
E
