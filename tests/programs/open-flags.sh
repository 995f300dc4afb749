# Flags of open, and the vectored calls.
# only: shunt run
python3 - <<'E'
import fcntl, mmap, os
def attempt(call, *arguments, **named):
    try: return call(*arguments, **named)
    except OSError as error: return os.strerror(error.errno)
page = mmap.mmap(-1, 8192); page.write(b"d" * 8192)
direct = os.open("direct", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
print(os.pwrite(direct, page, 4096), os.preadv(direct, [page], 0), page[4094:4098])
print(os.preadv(os.open("direct", os.O_RDONLY | os.O_DIRECT), [page], 8192))
for name, flag in ("sync", os.O_SYNC), ("dsync", os.O_DSYNC), ("nonblock", os.O_NONBLOCK), ("noatime", os.O_NOATIME):
    fd = os.open(name, os.O_WRONLY | os.O_CREAT | flag, 0o640)
    print(sum(os.write(fd, name.encode()) for _ in range(9)), hex(fcntl.fcntl(fd, fcntl.F_GETFL)), os.get_inheritable(fd))

here = os.open(".", os.O_RDONLY)
nameless = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o600)
os.write(nameless, b"named later"); os.link(f"/proc/self/fd/{nameless}", "linked", src_dir_fd=here, follow_symlinks=True)

fd = os.open("vectors", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o400)
print(os.writev(fd, [b"ab", b"", b"cde"] * 20), os.pwritev(fd, [b"X", b"Y"], 3), os.pwritev(fd, [b"end"], 0, os.RWF_APPEND))
print(os.pwritev(fd, [b"at"], -1, os.RWF_DSYNC), os.lseek(fd, 0, 1), os.writev(fd, []), attempt(os.writev, fd, [b"x"] * 1025))
parts = [bytearray(4), bytearray(0), bytearray(200)]
print(os.preadv(fd, parts, 1), parts[0], attempt(os.preadv, fd, parts, 0, 1 << 20))
fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND); os.lseek(fd, 0, 0); os.write(os.dup(fd), b"!"); os.pwrite(fd, b"?", 0)
print(os.lseek(fd, 0, 1), os.fstat(fd).st_size)

handle = os.open("vectors", os.O_PATH)
print(os.fstat(handle).st_size, attempt(os.read, handle, 1), attempt(os.fsync, handle))
os.symlink("target", "dangling"); os.write(os.open("dangling", os.O_WRONLY | os.O_CREAT), b"through a link")
for path, flags in ("dangling", os.O_CREAT | os.O_EXCL), ("dangling", os.O_NOFOLLOW | os.O_TRUNC), ("target/", os.O_CREAT), \
        ("new/", os.O_CREAT), ("no/such", os.O_CREAT), ("n" * 256, os.O_CREAT), (".", os.O_CREAT), ("target", os.O_DIRECTORY):
    print(attempt(os.open, path, flags | os.O_WRONLY))
os.write(os.open("n" * 255, os.O_WRONLY | os.O_CREAT), b"long")
os.close(os.open("sync", os.O_RDONLY | os.O_TRUNC))
os.mkfifo("fifo"); print(attempt(os.open, "fifo", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK))
E
