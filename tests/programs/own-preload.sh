# A program's own preloaded library sees its calls, and does I/O before main; a cleared environment changes nothing.
# needs: command -v gcc
# only: shunt run
cat > "$SCRATCH/t.c" <<'C'
#define _GNU_SOURCE
#include <ctype.h>
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
ssize_t write(int fd, const void *data, size_t len) {
  char loud[len];
  for (size_t i = 0; i < len; i++) loud[i] = toupper(((const char *)data)[i]);
  return ((ssize_t (*)(int, const void *, size_t))dlsym(RTLD_NEXT, "write"))(fd, loud, len);
}
__attribute__((constructor)) static void start(void) {
  FILE *file = fopen("started", "a");
  fputs("before main\n", file);
  fclose(file);
}
C
gcc -shared -fPIC "$SCRATCH/t.c" -o "$SCRATCH/t.so" -ldl
echo quiet > in
LD_PRELOAD=$SCRATCH/t.so dd if=in of=out status=none
env -i "LD_PRELOAD=$SCRATCH/t.so" /bin/dd if=in of=out2 status=none
env -i /bin/cat in out; env -u LD_PRELOAD cat out2; LD_PRELOAD= cat started
"$(ldd /bin/cat | grep -o '/lib[^ ]*/ld-[^ ]*')" /bin/cat in
