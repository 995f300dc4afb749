# Sanitizers make their own system calls, also for their reports.
# needs: command -v gcc && test "$(uname -m)" = x86_64
cat > "$SCRATCH/t.c" <<'C'
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
static void *work(void *file) { return fputs("a line\n", file), fflush(file), NULL; }
int main(int count, char **arguments) {
  pthread_t thread;
  FILE *file = fopen(arguments[1], "w");
  pthread_create(&thread, 0, work, file);
  pthread_join(thread, 0);
  fclose(file);
  char *volatile freed = malloc(1);
  free(freed);
  return count > 2 ? *freed : 0;
}
C
ulimit -f $((2 << 20))
for kind in address thread; do
  gcc -fsanitize=$kind "$SCRATCH/t.c" -o "$SCRATCH/t" -pthread
  # With much randomness in addresses, older sanitizers fail by themselves.
  setarch -R "$SCRATCH/t" $kind
  { echo before >&2; setarch -R "$SCRATCH/t" $kind wrongly || echo "status $?"; } 2> report
  head -n 1 report; grep -c 'Sanitizer: heap-use-after-free' report; rm report
done
