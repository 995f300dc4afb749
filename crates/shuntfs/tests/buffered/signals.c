// signals fork|jump: a timer interrupts small writes to s/f, many times over. Its handler forks, and the child
// returns from it; or it jumps out of the write.
#include <err.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t has_come, is_child;
static sigjmp_buf out;
static char record[2048];

static void fork_here(int signal) { is_child = !fork(), has_come = 1; }

static void jump_out(int signal) { siglongjmp(out, 1); }

int main(int count, char **arguments) {
    int forks = !strcmp(arguments[1], "fork"), status;
    signal(SIGALRM, forks ? fork_here : jump_out);
    for (volatile int round = 0; round < 100; round++) {
        int fd = open("s/f", O_WRONLY | O_CREAT | O_TRUNC, 0644);
        write(fd, record, sizeof record);
        if (!sigsetjmp(out, 1))
            for (has_come = 0, ualarm(20 + round, 0); !has_come;) write(fd, record, sizeof record);
        if (is_child) _exit(0);
        if (forks && (wait(&status), status)) errx(1, "a child ended with status %d", status);
        for (int more = 0; more < 1000 && !forks; more++) write(fd, record, 16);
        struct stat stat;
        if (fstat(fd, &stat) || stat.st_size != lseek(fd, 0, SEEK_CUR) || close(fd)) errx(1, "a write is missing");
    }
}
