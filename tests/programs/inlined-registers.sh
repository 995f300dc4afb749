# A system call keeps the flags and the vector registers, and code that inlines one may rely on that.
# needs: command -v cc && [ "$(uname -m)" = x86_64 ] && grep -qw avx2 /proc/cpuinfo
cat > "$SCRATCH/t.c" <<'C'
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#define EACH(step) ".irp n, " REGISTERS "\n" step "\n.endr\n"
#ifdef WIDEST
#define REGISTERS "0,1,2,3,15,16,17,18,19,20,21,22,23,24,31"
#define VECTOR "vmovups %%zmm\\n"
#define LOAD "vmovups 64*\\n(%[before]), %%zmm\\n"
#else
#define REGISTERS "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define VECTOR "vmovups %%ymm\\n"
#define LOAD "vmovups 64*\\n(%[before]), %%ymm\\n"
#endif
static unsigned char before[2048], after[2048], text[3000];
int main(void) {
  int fd = open("written", O_WRONLY | O_CREAT | O_APPEND, 0644), sum = 0, carries = 0;
  for (int at = 0; at < sizeof before; at++) before[at] = at % 251;
  for (long len = 1; len < sizeof text; len += 37) {
    long result = 1;
    unsigned char carry;
    __asm__ volatile(EACH(LOAD) "stc; mov $1, %%eax; syscall; setc %[carry]\n" EACH(VECTOR ", 64*\\n(%[after])")
                     : "+a"(result), [carry] "=r"(carry)
                     : "D"(fd), "S"(text), "d"(len), [before] "r"(before), [after] "r"(after)
                     : "rcx", "r11", "memory");
    for (int at = 0; at < sizeof after; at++) sum += after[at];
    carries += carry;
  }
  printf("%d %d\n", sum, carries);
}
C
ulimit -f $((2 << 20))
cc "$SCRATCH/t.c" -o "$SCRATCH/t"; "$SCRATCH/t"
if grep -qw avx512f /proc/cpuinfo; then cc -DWIDEST "$SCRATCH/t.c" -o "$SCRATCH/t"; "$SCRATCH/t"; fi
