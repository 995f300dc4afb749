# Flags, requests and calls that are newer than Shunt. The kernel may know them or not.
# needs: command -v gcc
# only: shunt run
cat > "$SCRATCH/t.c" <<'C'
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>
enum { CLOSE_RANGE = 436, OPENAT2 = 437, NEWER = 1000, IN_ROOT = 16, EMPTY_PATH = 1 << 26, NEW_FLAG = 1 << 30 };
static const unsigned long REGULAR = 1ul << 32, ANEW = O_WRONLY | O_TRUNC;
static void show(const char *what, long result) { printf("%s: %s\n", what, result < 0 ? strerror(errno) : "done"); }
static void fill(const char *what, long fd) { show(what, fd < 0 ? fd : write(fd, "new\n", 4)); }
static long open2(int dir, const char *path, unsigned long flags, long mode, long resolve, long more, long len) {
  unsigned long how[1024] = {flags, mode, resolve, more};
  return syscall(OPENAT2, dir, path, how, len);
}
int main(int count, char **arguments) {
  int below = open("below", O_PATH);
  fill("in root", open2(below, "/../rooted", ANEW | REGULAR, 0, IN_ROOT, 0, 24));
  show("call by path", syscall(NEWER, "path", -1, -1, -1, -1, -1));
  show("call by directory", syscall(NEWER, 1l << 40 | 1 << 30, below, "relative", -1, -1, -1));
  show("rename", renameat2(AT_FDCWD, "renamed", AT_FDCWD, "replaced", NEW_FLAG));
  if (count > 1) return 0;

  int held = open("held", O_RDWR | O_APPEND), kept = open("kept", O_RDWR);
  fill("high flag", open2(AT_FDCWD, "high", ANEW | REGULAR, 0, 0, 0, 24));
  fill("longer, zeros", open2(AT_FDCWD, "zeros", ANEW, 0, 0, 0, 32));
  fill("longer", open2(AT_FDCWD, "longer", ANEW, 0, 0, 1, 32));
  fill("too long", open2(AT_FDCWD, "kept", ANEW, 0, 0, 0, 1 << 20));
  fill("idle mode", open2(AT_FDCWD, "mode", ANEW, 0644, 0, 0, 24));
  fill("empty path", openat(open("empty", O_PATH), "", ANEW | EMPTY_PATH));
  fill("ignored flag", open("ignored", ANEW | NEW_FLAG));
  show("unlink", unlinkat(AT_FDCWD, "unlinked", NEW_FLAG));
  show("link", linkat(AT_FDCWD, "linked", AT_FDCWD, "link", NEW_FLAG));
  show("fcntl", fcntl(open("controlled", O_RDWR), 5000, 0));
  show("ioctl", ioctl(kept, _IO(0xee, 1), 0));
  show("close_range", syscall(CLOSE_RANGE, 0, ~0u, NEW_FLAG));
  fill("before the call", held);
  show("call by descriptor", syscall(NEWER, -1, held, -1, -1, -1, -1));
  fill("after the call", held);

  struct { struct file_handle head; char room[MAX_HANDLE_SZ]; } handle = {{MAX_HANDLE_SZ}};
  int mount;
  name_to_handle_at(AT_FDCWD, "handled", &handle.head, &mount, 0);
  fill("handle", open_by_handle_at(kept, &handle.head, ANEW));
  unlink("handled");
}
C
gcc "$SCRATCH/t.c" -o "$SCRATCH/t"
gcc -static "$SCRATCH/t.c" -o "$SCRATCH/static"
mkdir -p below static/below
seq 500 | tee {.,static}/{below/rooted,below/relative,path,renamed,replaced} held kept high zeros longer mode empty ignored \
    unlinked linked controlled handled > /dev/null
ln handled handled-too
"$SCRATCH/t"
cat handled-too; rm handled-too
(cd static; "$SCRATCH/static" paths)
