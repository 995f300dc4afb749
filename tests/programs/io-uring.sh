# io_uring, through liburing and through fio's own calls.
# needs: command -v fio && test -e /usr/include/liburing.h && grep -qx 0 /proc/sys/kernel/io_uring_disabled
# listing: cat before after replaced; ls; stat -c %s f
# only: shunt run
cat > "$SCRATCH/t.c" <<'C'
#define _GNU_SOURCE
#include <fcntl.h>
#include <liburing.h>
#include <stdio.h>
#include <unistd.h>
static struct io_uring ring;
static int complete(void) {
  struct io_uring_cqe *done;
  io_uring_submit(&ring);
  io_uring_wait_cqe(&ring, &done);
  int result = done->res;
  io_uring_cqe_seen(&ring, done);
  return result;
}
int main(void) {
  char text[32] = "";
  int before = open("before", O_RDWR | O_CREAT, 0644);
  if (write(before, "logged ", 7) != 7 || io_uring_queue_init(4, &ring, 0)) return 1;
  io_uring_prep_write(io_uring_get_sqe(&ring), before, "ring\n", 5, -1);
  printf("%d\n", complete());
  int after = open("after", O_RDWR);
  io_uring_prep_read(io_uring_get_sqe(&ring), after, text, sizeof text - 1, 0);
  printf("%d %s", complete(), text);

  struct statx status;
  io_uring_register_ring_fd(&ring);
  io_uring_prep_statx(io_uring_get_sqe(&ring), AT_FDCWD, "sized", 0, STATX_SIZE, &status);
  printf("%d ", complete());
  io_uring_prep_openat(io_uring_get_sqe(&ring), AT_FDCWD, "opened", O_RDONLY, 0);
  int opened = complete();
  io_uring_prep_read(io_uring_get_sqe(&ring), opened, text, sizeof text - 1, 0);
  printf("%lld %d ", status.stx_size, complete());
  io_uring_prep_renameat(io_uring_get_sqe(&ring), AT_FDCWD, "renamed", AT_FDCWD, "replaced", 0);
  printf("%d ", complete());
  io_uring_prep_unlinkat(io_uring_get_sqe(&ring), AT_FDCWD, "removed", 0);
  printf("%d %s", complete(), text);
  io_uring_queue_exit(&ring);
}
C
gcc "$SCRATCH/t.c" -o "$SCRATCH/t" -luring
echo earlier | tee after sized renamed replaced > removed; echo by the ring > opened
"$SCRATCH/t"
fio --name=a --filename=f --size=256k --rw=randwrite --ioengine=io_uring --iodepth=4 --verify=crc32c --verify_state_save=0 >/dev/null
