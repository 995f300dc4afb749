# Processes that share descriptors, with or without their memory, and a thread that does not.
# needs: command -v gcc
# only: shunt run
cat > "$SCRATCH/t.c" <<'C'
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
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
static void *keep_apart(void *name) {
  unshare(CLONE_FILES);
  close(file);
  open(name, O_WRONLY | O_CREAT, 0644);
  write_many("own\n");
  return NULL;
}
int main(int count, char **names) {
  pthread_t thread;
  file = open(names[1], O_WRONLY | O_CREAT, 0644);
  write_many("old\n");
  if (*names[1] == 't') pthread_create(&thread, NULL, keep_apart, names[2]), pthread_join(thread, NULL);
  else waitpid(clone(reopen, stack + sizeof stack, CLONE_FILES | SIGCHLD | (*names[1] == 'm' ? CLONE_VM : 0), names[2]), NULL, 0);
  write_many("new\n");
}
C
gcc -w -o "$SCRATCH/t" "$SCRATCH/t.c" -pthread
for kind in memory descriptors thread; do "$SCRATCH/t" $kind $kind-next; done
