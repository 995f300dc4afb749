# Processes that share descriptors, with or without their memory, and are no threads.
# needs: command -v gcc
# only: shunt run
cat > "$SCRATCH/t.c" <<'C'
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>
static int file;
static char stack[1 << 18];
static void write_many(const char *line) { for (int n = 0; n < 600; n++) write(file, line, 4); }
static int reopen(void *name) {
  write_many("sib\n");
  close(file);
  open(name, O_WRONLY | O_CREAT, 0644);
  _exit(0);
}
int main(void) {
  int kinds[] = {CLONE_VM | CLONE_FILES, CLONE_FILES};
  file = open("first", O_WRONLY | O_CREAT, 0644);
  for (int n = 0; n < 2; n++) {
    write_many("old\n");
    waitpid(clone(reopen, stack + sizeof stack, kinds[n] | SIGCHLD, n ? "third" : "second"), NULL, 0);
    write_many("new\n");
  }
}
C
gcc -w -o "$SCRATCH/t" "$SCRATCH/t.c" && "$SCRATCH/t"
