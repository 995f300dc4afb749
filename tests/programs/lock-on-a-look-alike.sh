# A plain file of a placeholder's size is read to be told from one, and closing it again must not drop the program's lock.
python3 - "$SCRATCH/f" <<'PYTHON'
import fcntl, os, subprocess, sys
path = sys.argv[1]
open(path, "w").write("x" * 331)
fd = os.open(path, os.O_WRONLY)
fcntl.lockf(fd, fcntl.LOCK_EX)
os.stat(path), os.fstat(fd), os.utime(path), os.truncate(path, 331), os.open(path, os.O_WRONLY), os.link(path, path + "2")
other = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
print("locked:", subprocess.run([sys.executable, "-c", other, path], capture_output=True).returncode != 0)
PYTHON
