# A program may close or take over any number, as daemons do.
# only: shunt run
python3 - <<'E'
import os, resource, subprocess
fd = os.open("f", os.O_RDWR | os.O_CREAT)
write = lambda: [os.write(fd, b"0123456789") for _ in range(50)]
write()
os.closerange(fd + 1, 1 << 20); write()
for name in os.listdir("/proc/self/fd"):
    if int(name) > fd:
        try: os.close(int(name))
        except OSError: pass
write()
hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
for name in os.listdir("/proc/self/fd"):
    if fd < int(name) < hard: os.dup2(0, int(name))
write()
subprocess.run("echo child; sh -c 'echo grandchild'", shell=True, stdout=fd)
os.waitpid(os.posix_spawn("/bin/echo", ["echo", "spawned"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 1, "g", os.O_WRONLY | os.O_CREAT, 0o644)]), 0)
print(os.lseek(fd, 0, 1))
for standard in 0, 2: os.close(standard)
print(os.open("h", os.O_WRONLY | os.O_CREAT), os.open("i", os.O_WRONLY | os.O_CREAT), os.write(0, b"zero"), os.write(2, b"two"))
E
