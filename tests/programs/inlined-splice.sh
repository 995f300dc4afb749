# What uutils' cat does: a splice that is inlined in the program, between descriptors that the shell opened.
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
cat > "$SCRATCH/t.c" <<'C'
#include "raw.h"
int main(void) {
  long n;
  while ((n = raw(SYS_splice, 0, 0, 1, 0, 65536)) > 0) {}
  return n < 0;
}
C
# A call that misses the hooks would write far into the file.
ulimit -f $((2 << 20))
seq 1000 > numbers
for flags in -O0 -O2 '-Os -no-pie' '-O2 -Wl,--build-id=none,-z,noseparate-code' '-O2 -fno-asynchronous-unwind-tables'; do
  cc $flags "$SCRATCH/t.c" -o "$SCRATCH/splicecat"
  "$SCRATCH/splicecat" < numbers | wc -c
  echo "$flags" | "$SCRATCH/splicecat" > "greeting$flags"
done
