# Handlers that write, seek, open and close while the interrupted code does, on a small stack.
# needs: command -v gcc
# listing: grep -c '^main [0-9]\{7\}$' log; grep -vc -e '^main [0-9]\{7\}$' -e '^handler$' log || true
# only: shunt run
cat > "$SCRATCH/t.c" <<'C'
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
static int log_file;
static volatile long handled, wrong;
static long microseconds(void) {
  struct timeval now;
  gettimeofday(&now, 0);
  return now.tv_sec * 1000000 + now.tv_usec;
}
static void handler(int signal) {
  long start = microseconds();
  int saved = errno, fd = open("side", O_RDWR | O_CREAT | O_TRUNC, 0644);
  char back = 0;
  wrong += write(log_file, "handler\n", 8) != 8 || write(fd, "s", 1) != 1;
  wrong += pread(fd, &back, 1, 0) != 1 || back != 's' || close(fd);
  handled++;
  errno = saved;
  // Under emulation a handler is slow, and a fixed pause would starve the main loop.
  long took = microseconds() - start, pause = took < 2000 ? 200 : took;
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {pause / 1000000, pause % 1000000}}, 0);
}
int main(void) {
  char line[16], back[16];
  struct stat status;
  log_file = open("log", O_RDWR | O_CREAT, 0644);
#ifdef _SC_MINSIGSTKSZ
  long room = sysconf(_SC_MINSIGSTKSZ) + 8192;
#else
  long room = 16384;
#endif
  sigaltstack(&(stack_t){.ss_sp = malloc(room), .ss_size = room}, 0);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
  raise(SIGALRM);
  for (int i = 0; i < 300000; i++) {
    wrong += write(log_file, line, sprintf(line, "main %07d\n", i)) != 13;
    if (i % 500 == 0) wrong += pread(log_file, back, 13, i) != 13 || close(dup(log_file));
  }
  signal(SIGALRM, SIG_IGN);
  fstat(log_file, &status);
  printf("%ld wrong, %ld bytes astray\n", wrong, status.st_size - 300000 * 13 - handled * 8);
}
C
gcc -O1 "$SCRATCH/t.c" -o "$SCRATCH/t"; "$SCRATCH/t"
