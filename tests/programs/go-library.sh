# A Go library in Python. Go makes its own system calls, on stacks that are too small for the hooks.
# needs: command -v go && command -v cc
cat > "$SCRATCH/library.go" <<'G'
package main

import "C"
import "os"

var atStart, _ = os.ReadFile("read")

//export work
func work(fd C.int) C.int {
	os.NewFile(uintptr(fd), "held").Write(atStart)
	done := make(chan error)
	go func() { done <- os.WriteFile("replaced", atStart[:8], 0o644) }()
	if <-done != nil {
		return -1
	}
	status, _ := os.Stat("sized")
	return C.int(status.Size())
}

func main() {}
G
ulimit -f $((2 << 20))
(cd "$SCRATCH"; go build -buildmode=c-shared -o library.so library.go)
seq 1000 | tee read replaced sized > untouched
python3 - <<'E'
import ctypes, os
held = os.open("held", os.O_WRONLY | os.O_CREAT); os.write(held, b"before\n")
print(ctypes.CDLL(os.environ["SCRATCH"] + "/library.so").work(os.dup(held)))
os.write(held, b"after\n")
E
