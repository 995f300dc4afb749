# With `ulimit -n 1024`, which sets the hard limit too, a program can hold 1000 files open, and use them.
ulimit -n 1024
exec /usr/bin/python3 - <<'P'
import os
for flags in os.O_CREAT, os.O_APPEND:
    held = [os.open(f"f{n}", os.O_RDWR | flags, 0o644) for n in range(1000)]
    for turn in range(3):
        for n, fd in enumerate(held):
            for _ in range(12 if n % 10 == 0 else 1):
                os.write(fd, b"%d %d\n" % (turn, n) * (20000 if n % 100 == 1 else 1))
    os.fsync(held[0])
    print(sum(os.fstat(fd).st_size for fd in held), sum(sum(os.pread(fd, 100, 3)) for fd in held))
    # The second time, they are left to the exit.
    if flags == os.O_CREAT:
        for fd in held:
            os.close(fd)
P
