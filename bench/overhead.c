// overhead WORKLOAD DIRECTORY COUNT: does one thing COUNT times, and prints the microseconds of each.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char block[4096];
static int file;

static long must(long result) {
    if (result < 0) err(1, "a call failed");
    return result;
}

static const char *name_of(long n) {
    static char name[32];
    snprintf(name, sizeof name, "f%ld", n);
    return name;
}

static void write_small(long n) { must(pwrite(file, block, 128, n % 4096 * 128)); }
static void read_small(long n) { must(pread(file, block, 128, n % 4096 * 128)); }
static void read_anywhere(long n) { must(pread(file, block, 128, n * n % 4093 * 128)); }
static void write_block(long n) { must(pwrite(file, block, 4096, n % 128 * 4096)); }
static void read_block(long n) { must(pread(file, block, 4096, n % 128 * 4096)); }

static void alternate(long n) {
    write_small(n);
    read_anywhere(n);
}

static void create(long n) {
    int fd = must(open(name_of(n), O_WRONLY | O_CREAT | O_TRUNC, 0644));
    must(write(fd, block, sizeof block));
    must(close(fd));
}

static void look(long n) {
    struct stat status;
    must(stat(name_of(n), &status));
}

static void read_whole(long n) {
    int fd = must(open(name_of(n), O_RDONLY));
    must(read(fd, block, sizeof block));
    must(close(fd));
}

static void count_up(long n) {
    int fd = must(open("counter", O_RDWR | O_CREAT, 0644));
    must(pread(fd, &n, sizeof n, 0));
    n++;
    must(pwrite(fd, &n, sizeof n, 0));
    must(close(fd));
}

static void delete(long n) { must(unlink(name_of(n))); }

static void start_program(long n) {
    (void)n;
    pid_t child;
    if (posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ)) errx(1, "cannot start /bin/true");
    must(waitpid(child, NULL, 0));
}

static const struct {
    const char *name;
    void (*step)(long);
} workloads[] = {
    {"write-small", write_small}, {"read-small", read_small},       {"write-block", write_block},
    {"read-block", read_block},   {"read-anywhere", read_anywhere}, {"alternate", alternate},
    {"create", create},           {"stat", look},                   {"read-whole", read_whole},
    {"delete", delete},           {"exec", start_program},         {"counter", count_up},
};

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char **argv) {
    if (argc != 4) errx(2, "usage: overhead WORKLOAD DIRECTORY COUNT");
    must(chdir(argv[2]));
    file = must(open("data", O_RDWR | O_CREAT, 0644));
    for (long n = 0; n < 128; n++) write_block(n);
    for (size_t each = 0; each < sizeof workloads / sizeof *workloads; each++) {
        if (strcmp(workloads[each].name, argv[1])) continue;
        long count = atol(argv[3]);
        double start = microseconds();
        for (long n = 0; n < count; n++) workloads[each].step(n);
        printf("%f\n", (microseconds() - start) / count);
        return 0;
    }
    errx(2, "no such workload: %s", argv[1]);
}
