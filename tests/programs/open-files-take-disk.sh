# 500 open files of 1000 bytes each take no more than eight rings. Counts blocks by path, since the store's .shunt is hidden.
# only: shunt run
exec /usr/bin/python3 - <<'P'
import os
def space(path):
    try: return os.lstat(path).st_blocks * 512
    except FileNotFoundError: return 0
def used(): return sum(space(f"{d}/{n}") for top in (".", "../.shunt") for d, _, names in os.walk(top) for n in names)
before = used()
held = [os.open(f"f{i}", os.O_CREAT | os.O_WRONLY, 0o644) for i in range(500)]
for _ in range(20):
    for fd in held:
        os.write(fd, b"x" * 50)
grown = used() - before
print("under 32 MiB" if grown < 32 << 20 else f"{grown >> 20} MiB for 0.5 MB of data")
P
