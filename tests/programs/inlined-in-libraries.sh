# Inlined calls in a library that is linked, and in one that is loaded and unloaded while threads write.
# needs: command -v cc
cat > "$SCRATCH/raw.h" <<'C'
#include <sys/syscall.h>
static inline __attribute__((always_inline)) long raw(long n, long a, long b, long c, long d, long e) {
#ifdef __x86_64__
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
  __asm__ volatile("syscall" : "+a"(n) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  return n;
#else
  register long x8 __asm__("x8") = n, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c,
      x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = 0;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
#endif
}
C
cat > "$SCRATCH/library.c" <<'C'
#include <fcntl.h>
#include "raw.h"
long put(int fd, const char *text, long len) { return raw(SYS_write, fd, (long)text, len, 0, 0); }
__attribute__((constructor)) static void start(void) {
  long fd = raw(SYS_openat, AT_FDCWD, (long)"started", O_WRONLY | O_CREAT | O_APPEND, 0644, 0);
  raw(SYS_write, fd, (long)"started\n", 8, 0, 0);
  raw(SYS_close, fd, 0, 0, 0, 0);
}
C
cat > "$SCRATCH/t.c" <<'C'
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
typedef long Put(int, const char *, long);
Put put;
static int shared;
static volatile int children;
static void count(int signal) { children++; }
static void *load_and_write(void *path) {
  for (int round = 0; round < 100; round++) {
    void *library = dlopen(path, RTLD_NOW);
    if (((Put *)dlsym(library, "put"))(shared, "a line\n", 7) != 7 || put(shared, "a line\n", 7) != 7) _exit(1);
    dlclose(library);
  }
  return 0;
}
static int runnable_mappings(void) {
  char access[5];
  int count = 0;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fscanf(maps, "%*s %4s%*[^\n]", access) == 1) count += access[2] == 'x';
  fclose(maps);
  return count;
}
int main(int argc, char **paths) {
  pthread_t threads[4];
  int before = runnable_mappings();
#ifdef __x86_64__
  // aarch64 is tested under qemu-user, where the decoder cannot end without the signal.
  signal(SIGCHLD, count);
#endif
  shared = open("shared", O_WRONLY | O_CREAT, 0644);
  for (int each = 0; each < 4; each++) pthread_create(&threads[each], 0, load_and_write, paths[1 + each % 2]);
  for (int each = 0; each < 4; each++) pthread_join(threads[each], 0);
  printf("%d mappings left, %d children seen\n", runnable_mappings() - before, children);
  ((Put *)dlsym(dlmopen(LM_ID_NEWLM, paths[1], RTLD_NOW), "put"))(shared, "apart\n", 6);
}
C
ulimit -f $((2 << 20))
cc -O2 -shared -fPIC "$SCRATCH/library.c" -o "$SCRATCH/liblinked.so"
cc -O2 -shared -fPIC "$SCRATCH/library.c" -o "$SCRATCH/first.so"
cc -O0 -shared -fPIC -Wl,-z,noseparate-code,-z,max-page-size=0x200000 "$SCRATCH/library.c" -o "$SCRATCH/second.so"
cc "$SCRATCH/t.c" -o "$SCRATCH/t" -pthread -ldl -L"$SCRATCH" -Wl,-rpath,"$SCRATCH" -llinked
"$SCRATCH/t" "$SCRATCH/first.so" "$SCRATCH/second.so"
# How often a library starts depends on the threads' turns.
sort -u started; rm started
