# fallocate, SEEK_HOLE, FIONREAD and large offsets.
# listing: stat -c '%n %s' *; sha256sum f sparse copy
# only: shunt run
python3 - <<'E'
import array, fcntl, os, termios
def attempt(call, *arguments):
    try: return call(*arguments)
    except OSError as error: return os.strerror(error.errno)
M = 1 << 20
fd = os.open("sparse", os.O_RDWR | os.O_CREAT)
os.pwrite(fd, b"x" * M, 4 * M); os.pwrite(fd, b"y" * M, 8 * M); os.ftruncate(fd, 12 * M)
print([attempt(os.lseek, fd, at * M, os.SEEK_DATA) for at in (0, 4, 5, 9, 12)])
print([attempt(os.lseek, fd, at * M, os.SEEK_HOLE) for at in (0, 4, 8, 11, 12)])
print(os.fstat(fd).st_blocks * 512 < 4 * M, attempt(os.lseek, fd, -1, 0), attempt(os.lseek, fd, -13 * M, 2), attempt(os.lseek, fd, 0, 9))
waiting = array.array("i", [0])
os.lseek(fd, M, 0); fcntl.ioctl(fd, termios.FIONREAD, waiting); print(waiting[0])
os.posix_fallocate(fd, 11 * M, 2 * M); print(os.fstat(fd).st_size, attempt(os.posix_fallocate, fd, 0, 0))
far = os.open("far", os.O_RDWR | os.O_CREAT)
os.pwrite(far, b"end", 1 << 40); print(os.fstat(far).st_size, os.pread(far, 9, (1 << 40) - 2), os.lseek(far, 0, 2))
print(attempt(os.pwrite, far, b"x", (1 << 63) - 1), attempt(os.ftruncate, far, -1), attempt(os.pread, far, 1, -1))
os.ftruncate(far, 3)
E
cp sparse copy
seq 100000 > f
fallocate --punch-hole -o 1000 -l 20000 f; fallocate --zero-range -o 580000 -l 20000 f; fallocate -n -l 1M f
fallocate -n -o 1E -l 1 f 2>&1 | cut -d: -f3
seq 100000 > collapsed; fallocate --collapse-range -o 4096 -l 8192 collapsed; cksum collapsed
(exec >limited; echo first; trap '' XFSZ; ulimit -f 8; seq 5000 || echo too large >&3) 3>&1
