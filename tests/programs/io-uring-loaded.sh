# liburing, loaded by dlopen. It makes its own system calls.
# needs: test -e /usr/include/liburing.h && grep -qx 0 /proc/sys/kernel/io_uring_disabled
# only: shunt run
cat > "$SCRATCH/library.c" <<'C'
#include <liburing.h>
int put(int fd, const char *text, int len) {
  struct io_uring uring;
  struct io_uring_cqe *done;
  if (io_uring_queue_init(4, &uring, 0)) return -1;
  io_uring_prep_write(io_uring_get_sqe(&uring), fd, text, len, -1);
  io_uring_submit(&uring);
  io_uring_wait_cqe(&uring, &done);
  return done->res;
}
C
ulimit -f $((2 << 20))
cc -shared -fPIC "$SCRATCH/library.c" -o "$SCRATCH/library.so" -luring
python3 - <<'E'
import ctypes, os
fd = os.open("f", os.O_WRONLY | os.O_CREAT); os.write(fd, b"logged ")
print(ctypes.CDLL(os.environ["SCRATCH"] + "/library.so").put(fd, b"and not\n", 8), os.lseek(fd, 0, os.SEEK_CUR))
E
