# A bad pointer is EFAULT, whoever serves the call, and the program's own faults are as ever.
# needs: command -v gcc
# only: shunt run
cat > "$SCRATCH/t.c" <<'C'
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>
#define TRY(call) show(#call, (call))
enum { CLONE3 = 435, OPENAT2 = 437 };
static int file;
static char *bad, other_stack[1 << 16];
static sigjmp_buf back;
static void show(const char *what, long result) { result < 0 ? printf("%s: %s\n", what, strerror(errno)) : printf("%s: %ld\n", what, result); }
static void write_many(void) { for (int n = 0; n < 600; n++) write(file, "0123456789", 10); }
static void on_fault(int signal, siginfo_t *info, void *context) {
  stack_t stack;
  sigaltstack(NULL, &stack);
  printf("caught %d, at its address: %d, on its stack: %d\n", signal, info->si_addr == bad, stack.ss_flags == SS_ONSTACK);
  siglongjmp(back, 1);
}
static void show_action(void) {
  struct sigaction now;
  sigaction(SIGSEGV, NULL, &now);
  printf("own: %d, default: %d, flags: %x\n", now.sa_sigaction == on_fault, now.sa_handler == SIG_DFL, now.sa_flags & SA_ONSTACK);
}
static void calls(void) {
  struct iovec parts[] = {{bad, 5}, {"good", 4}};
  write_many(); TRY(write(file, bad, 10));
  write_many(); TRY(pwrite(file, bad, 10, 3));
  write_many(); TRY(writev(file, parts, 2));
  write_many(); TRY(writev(file, (void *)bad, 2));
  TRY(pread(file, bad, 10, 0)); TRY(preadv(file, parts, 1, 0)); TRY(read(file, bad, 10)); TRY(sendfile(1, file, (void *)bad, 0));
  TRY(open(bad, O_WRONLY | O_CREAT | O_TRUNC, 0600)); TRY(unlink(bad)); TRY(rename("f", bad)); TRY(link(bad, "g"));
  TRY(truncate(bad, 0)); TRY(chmod(bad, 0)); TRY(fstat(file, (void *)bad)); TRY(fstatat(file, bad, &(struct stat){}, AT_EMPTY_PATH));
  TRY(syscall(OPENAT2, AT_FDCWD, "f", bad, 24)); TRY(syscall(CLONE3, bad, 64)); TRY(fcntl(file, F_OFD_GETLK, bad));
  TRY(execve("/bin/true", (char *[]){"true", NULL}, (char *[]){bad, NULL})); TRY(syscall(SYS_rt_sigaction, SIGSEGV, bad, NULL, 8));
}
static void crash(void) { *(volatile char *)bad = 1; }
static void send_it(void) { kill(getpid(), SIGSEGV); }
static void overflow(void) { volatile char frame[4096]; frame[0] = 1; overflow(); frame[1] = frame[0]; }
static void ignore_and_exec(void) { signal(SIGSEGV, SIG_IGN); execlp("sh", "sh", "-c", "kill -SEGV $$; exit 7", NULL); }
static void in_child(void (*work)(void)) {
  int status;
  if (!fork()) work(), _exit(0);
  wait(&status);
  printf("signal %d, status %d\n", WTERMSIG(status), WEXITSTATUS(status));
}
int main(int count, char **arguments) {
  setbuf(stdout, NULL);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  file = open("f", O_RDWR | O_CREAT, 0644);
  char *edge = (char *)mmap(NULL, 2 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + (1 << 16);
  mprotect(edge, 1 << 16, PROT_NONE);
  // The first gives SIGBUS: it is beyond the end of its file.
  char *places[] = {mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0), edge};
  for (int n = 0; n < 2; n++) {
    bad = places[n];
    calls();
    in_child(crash);
  }
  in_child(send_it), in_child(overflow), in_child(ignore_and_exec);
  TRY(pread(file, (char *)"constant", 4, 0));
  TRY(pread(file, edge - 20, 1 << 30, lseek(file, 0, SEEK_END) - 20));
  TRY(pread(file, edge - 20, 100, lseek(file, 0, SEEK_END) - 20));
  TRY(unlink(memset(edge - 3, 'x', 3)));
  TRY(unlink(strcpy(edge - 3, "no")));

  show_action();
  sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND}, NULL);
  posix_spawn(&(pid_t){0}, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ), wait(NULL);
  calls();
  show_action();
  if (!sigsetjmp(back, 1)) crash();
  show_action();
  in_child(crash);
}
C
gcc -w -o "$SCRATCH/t" "$SCRATCH/t.c" && "$SCRATCH/t"
