# Many files, within a small limit on descriptors; and all of the limit is the program's.
# listing: ls | wc -l; cat * | cksum
# only: shunt run
ulimit -Sn 100
python3 - <<'E'
import os
for n in range(1500):
    with open(f"f{n}", "wb") as file: file.write(b"%d" % n * 300)
held = []
try:
    while True:
        held.append(os.open(f"g{len(held)}", os.O_WRONLY | os.O_CREAT))
        for _ in range(20): os.write(held[-1], b"x")
except OSError as error: print(error.strerror, len(held) > 85)
for n, fd in enumerate(held):
    os.close(fd); os.unlink(f"g{n}")
E
