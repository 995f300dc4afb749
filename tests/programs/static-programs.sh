# Programs that no library can be preloaded into.
# needs: command -v gcc && command -v busybox
# only: shunt run
cat > "$SCRATCH/t.c" <<'C'
#include <stdio.h>
#include <sys/stat.h>
int main(int argc, char **argv) {
  struct stat status;
  char line[32];
  stat("sized", &status);
  printf("%ld %s", status.st_size, fgets(line, sizeof line, stdin));
  fputs("static\n", fopen("appended", "a"));
}
C
gcc -static "$SCRATCH/t.c" -o "$SCRATCH/t"
seq 5 | tee sized input appended moved linked removed untouched > read
{ read -r first; echo "$first"; "$SCRATCH/t"; echo after; } < input > output
mkdir below; seq 9 > below/deep
busybox sh -c 'cat read; mv moved "$SCRATCH"; ln linked link; rm removed; cd below; wc -c deep; /bin/cat ../link'
cat "$SCRATCH/moved"
