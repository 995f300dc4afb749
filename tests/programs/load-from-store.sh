# Programs, libraries and scripts that were written in the store.
# needs: command -v gcc
# only: shunt run
echo 'int answer(void) { return 42; }' > answer.c
echo 'int answer(void); int main(void) { return answer() != 42; }' > main.c
gcc -shared -fPIC answer.c -o libanswer.so
gcc main.c -L. -lanswer -o main
LD_LIBRARY_PATH=. ./main
split -b 1 -n 5000 libanswer.so "$SCRATCH/part" 2>/dev/null || dd if=libanswer.so of=bytewise.so bs=1 status=none
python3 - <<'E'
import ctypes, os
data = open("libanswer.so", "rb").read()
fd = os.open("headlast.so", os.O_WRONLY | os.O_CREAT)
os.pwrite(fd, data[2:], 2); os.pwrite(fd, data[:2], 0); os.close(fd)
print(ctypes.CDLL("./headlast.so").answer(), ctypes.CDLL("./bytewise.so").answer())
fd = os.open("open.plugin", os.O_WRONLY | os.O_CREAT)
for at in range(0, len(data), 10): os.write(fd, data[at:at + 10])
print(ctypes.CDLL("./open.plugin").answer())
os.unlink("libanswer.so")
fd = os.open("libanswer.so", os.O_WRONLY | os.O_CREAT)
# Another process starts the program, since a fork lands its own process's writes.
ready, go = os.pipe()
if not os.fork(): os.read(ready, 1); os.execve("./main", ["main"], {**os.environ, "LD_LIBRARY_PATH": "."})
for at in range(0, len(data), 10): os.pwrite(fd, data[at:at + 10], at)
os.write(go, b"!"); print(os.wait()[1])
E
printf '#!/bin/sh\necho inner "$@"\n' > inner; printf '#!%s\n' "$PWD/inner" > outer; echo 'echo bare' > bare
chmod +x inner outer bare
./outer | sed 's/ .*//'; ./bare
echo 'value = 7' > module.py; python3 -B -c 'import module; print(module.value)'
echo 'echo sourced' > sourced; . ./sourced
rm outer
