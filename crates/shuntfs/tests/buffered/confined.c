// confined RULES: writes s/f, before and after it has confined itself, and copies s/old there in between.
// confined fixed-code COMMAND...: runs the command where no memory can be made executable.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ANSWER(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ON(call, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), ANSWER(SECCOMP_RET_##action)
#define FILTER(...) filter((struct sock_filter[]){__VA_ARGS__}, sizeof((struct sock_filter[]){__VA_ARGS__}))

static void filter(struct sock_filter *steps, size_t size) {
    struct sock_fprog program = {size / sizeof *steps, steps};
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program)) err(1, "seccomp");
}

static void repeat(int fd, const char *line, int count) {
    while (count--)
        if (write(fd, line, strlen(line)) < 0) _exit(2);
}

static void finish(int fd, int old) {
    char bytes[8192];
    if (write(fd, bytes, read(old, bytes, sizeof bytes)) < 0) _exit(3);
    repeat(fd, "after\n", 100000);
    syscall(SYS_exit, 0);
}

static int close_input(void *unused) { return syscall(SYS_close, 0); }

int main(int count, char **arguments) {
    const char *rules = arguments[1];
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (count > 2) {
        FILTER(LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3), LOAD(args[2]),
               BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1), ANSWER(SECCOMP_RET_ERRNO | EPERM),
               ANSWER(SECCOMP_RET_ALLOW));
        execvp(arguments[2], arguments + 2);
    }
    int fd = open("s/f", O_WRONLY | O_CREAT | O_APPEND, 0644);
    if (!strcmp(rules, "none")) finish(fd, open("s/old", O_RDONLY));
    repeat(fd, "before\n", 1000);

    if (!strcmp(rules, "filter")) {
        FILTER(LOAD(nr), ON(openat, ALLOW), ON(read, ALLOW), ON(write, ALLOW), ON(exit, ALLOW),
               ANSWER(SECCOMP_RET_KILL_PROCESS));
        finish(fd, open("s/old", O_RDONLY));
    } else if (!strcmp(rules, "filter-and-exec")) {
        FILTER(LOAD(nr), ON(madvise, KILL_PROCESS), ANSWER(SECCOMP_RET_ALLOW));
        execl(arguments[0], arguments[0], "none", NULL);
    }
    int old = open("s/old", O_RDONLY);
    if (!strcmp(rules, "strict")) {
        // Inside a container's filter this mode cannot be had.
        if (!prctl(PR_GET_SECCOMP) && prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)) err(1, "prctl");
    } else if (!strcmp(rules, "no-clock")) {
        // Only x86 has it.
        prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
    } else if (!strcmp(rules, "foreign-storage")) {
        static char stack[1 << 14], storage[1 << 14];
        int status, flags = CLONE_VM | CLONE_VFORK | CLONE_SETTLS | SIGCHLD;
        waitpid(clone(close_input, stack + sizeof stack, flags, NULL, NULL, storage + (1 << 13)), &status, 0);
        if (status) errx(1, "the child ended with status %d", status);
    } else {
        // A kernel without Landlock refuses both calls.
        struct landlock_ruleset_attr nothing = {LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE};
        syscall(SYS_landlock_restrict_self, syscall(SYS_landlock_create_ruleset, &nothing, sizeof nothing, 0), 0);
    }
    finish(fd, old);
}
