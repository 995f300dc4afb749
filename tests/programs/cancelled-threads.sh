# Threads that are cancelled in hooked calls unwind through them.
# needs: command -v g++
# listing: ls
# only: shunt run
cat > "$SCRATCH/t.cc" <<'C'
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>
#include <atomic>
#include <cstdio>
static std::atomic<int> unwound;
static int file, ends[2];
struct Guard { ~Guard() { unwound++; } };
static void *writes(void *) { Guard guard; while (write(file, "0123456789", 10) == 10) {} return nullptr; }
static void *opens(void *) { Guard guard; for (;;) close(open("f", O_RDONLY)); }
static void *waits(void *) { Guard guard; char byte; return (void *)read(ends[0], &byte, 1); }
static void *opens_fifo(void *) { Guard guard; return (void *)(long)open("fifo", O_RDONLY); }
static void *locks(void *) {
  Guard guard;
  struct flock all = {F_WRLCK};
  return (void *)(long)fcntl(open("f", O_RDWR), F_OFD_SETLKW, &all);
}
// It makes no system call on a logged file, so the signal often finds it between libc and the hook.
static void *reads(void *) { Guard guard; for (char byte;;) if (pread(file, &byte, 1, 0) < 0) _exit(1); }
static void cancel(void *(*work)(void *), int microseconds) {
  pthread_t thread;
  pthread_create(&thread, nullptr, work, nullptr);
  usleep(microseconds);
  pthread_cancel(thread);
  pthread_join(thread, nullptr);
}
int main() {
  struct flock all = {F_WRLCK};
  file = open("f", O_RDWR | O_CREAT | O_APPEND, 0644);
  if (pipe(ends) || fcntl(file, F_OFD_SETLK, &all)) return 1;
  for (int round = 0; round < 30; round++)
    for (auto work : {writes, opens, waits, opens_fifo, locks}) cancel(work, 500 + 37 * round);
  for (int round = 0; round < 2000; round++) cancel(round % 2 ? reads : writes, 100);
  std::printf("%d unwound, %ld %zd\n", unwound.load(), lseek(file, 0, SEEK_END) % 10, write(file, "end", 3));
}
C
mkfifo fifo
g++ -O1 -include initializer_list "$SCRATCH/t.cc" -o "$SCRATCH/t" -pthread; "$SCRATCH/t"
