# Code that cannot be patched finds only plain files, and is left as it is.
# needs: command -v cc && test "$(uname -m)" = x86_64
cat > "$SCRATCH/library.c" <<'C'
#define FUNCTION(name, body) __asm__(".text; .globl " #name "; .type " #name ", @function\n" #name ": .cfi_startproc;" body "; .cfi_endproc")
#ifdef CRAMPED
FUNCTION(put, "mov $1, %eax; test %edi, %edi; js 2f; jmp 1f; ud2; 1: syscall; 2: ret");
#else
FUNCTION(put, "mov $1, %eax; syscall; ret");
#endif
#ifdef CONSTANT
FUNCTION(constant, "lea 1f(%rip), %rax; ret; 1: .byte 0xb8, 1, 0, 0, 0, 0x0f, 0x05, 0xc3");
#endif
C
cat > "$SCRATCH/t.py" <<'E'
import ctypes, os, sys, threading
name = sys.argv[1]
def write():
    loaded.wait()
    for fd in held, os.open(name + "-closed", os.O_WRONLY | os.O_APPEND), os.open(name + "-new", os.O_WRONLY | os.O_CREAT):
        print(library.put(fd, b"raw\n", 4), os.write(fd, b"libc\n"))
with open(name + "-closed", "w") as file: file.write("earlier\n")
held = os.open(name + "-held", os.O_WRONLY | os.O_CREAT); os.write(held, b"earlier\n")
loaded = threading.Event(); thread = threading.Thread(target=write); thread.start()
library = ctypes.CDLL(sys.argv[2]); loaded.set(); thread.join()
if name == "constant":
    library.constant.restype = ctypes.c_void_p
    print(ctypes.string_at(library.constant(), 8).hex())
E
ulimit -f $((2 << 20))
for name in cramped constant undecoded; do cc -shared -D"${name^^}" "$SCRATCH/library.c" -o "$SCRATCH/$name.so"; done
python3 "$SCRATCH/t.py" cramped "$SCRATCH/cramped.so"
python3 "$SCRATCH/t.py" constant "$SCRATCH/constant.so"
# Python's own plans are in the cache by now.
settings=${SHUNT_RUN:-}
SHUNT_RUN=${settings/program=/program=/nowhere} python3 "$SCRATCH/t.py" undecoded "$SCRATCH/undecoded.so"

python3 - <<'E'
import ctypes, os, socket
address = os.environ["SCRATCH"] + "/socket"
listener = socket.socket(socket.AF_UNIX); listener.bind(address); listener.listen()
if os.fork() == 0:
    library = ctypes.CDLL(os.environ["SCRATCH"] + "/cramped.so")
    sender = socket.socket(socket.AF_UNIX); sender.connect(address)
    os._exit(library.put(socket.recv_fds(sender, 1, 1)[1][0], b"raw\n", 4))
fd = os.open("sent", os.O_WRONLY | os.O_CREAT); os.write(fd, b"earlier\n")
socket.send_fds(listener.accept()[0], [b"x"], [fd]); print(os.wait()[1])
E

echo 'long put(int, const char *, long); int main(void) { return put(1, "raw\n", 4) != 4; }' |
  cc -x c - -x none "$SCRATCH/cramped.so" -o "$SCRATCH/linked"
{ echo earlier; "$SCRATCH/linked"; echo later; } > inherited
