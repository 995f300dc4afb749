# The calls that move bytes inside the kernel, with a logged file at either end.
# only: shunt run
python3 - <<'E'
import fcntl, hashlib, os, socket, threading
def attempt(call, *arguments, **named):
    try: return call(*arguments, **named)
    except OSError as error: return os.strerror(error.errno)
data = bytes(range(256)) * 12000
a = os.open("a", os.O_RDWR | os.O_CREAT); os.write(a, data)
b = os.open("b", os.O_RDWR | os.O_CREAT)
print(os.sendfile(b, a, 5, 1000), os.lseek(a, 0, 1), os.lseek(b, 0, 1))
os.lseek(a, 77, 0)
print(os.sendfile(b, a, None, 1 << 30), os.lseek(a, 0, 1), os.sendfile(b, a, None, 9))
print(os.copy_file_range(a, b, 5000, 100, 4 << 20), os.fstat(b).st_size, os.copy_file_range(a, b, 10, 1 << 40))
print(attempt(os.copy_file_range, a, a, 100, 0, 50), os.copy_file_range(a, a, 100, 0, 500))
plain = os.open(os.environ["SCRATCH"] + "/plain", os.O_RDWR | os.O_CREAT)
print(os.copy_file_range(a, plain, 70000, 3, 0), os.copy_file_range(plain, b, 70000, 0, 9))
appending = os.open("b", os.O_WRONLY | os.O_APPEND)
print(attempt(os.sendfile, appending, a, 0, 1), attempt(os.copy_file_range, a, appending, 1, 0), attempt(os.sendfile, b, appending, 0, 1))

out, into = os.pipe()
print(os.splice(a, into, 3000, offset_src=11), os.splice(out, b, 1000, offset_dst=7), os.splice(out, b, 5000))
print(attempt(os.splice, out, b, 10, flags=os.SPLICE_F_NONBLOCK), attempt(os.splice, a, b, 10))

left, right = socket.socketpair()
digest = hashlib.sha256()
reader = threading.Thread(target=lambda: [digest.update(part) for part in iter(lambda: right.recv(65536), b"")])
reader.start()
with open("a", "rb") as file: print(left.sendfile(file))
left.close(); reader.join(); print(digest.hexdigest())

FICLONE = 0x40049409
c = os.open("c", os.O_RDWR | os.O_CREAT)
try: fcntl.ioctl(c, FICLONE, a)
except OSError: os.sendfile(c, a, 0, 1 << 30)
E
cp --reflink=auto a d; cp --sparse=always b e; cat a b > f; cat f | cat >> d
