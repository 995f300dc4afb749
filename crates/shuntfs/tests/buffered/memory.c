// memory HOW WHEN KIB: four threads write records to s/f0 to s/f3. Before record WHEN the process uses up its
// address space, but for KIB. If WHEN is "locked", it locks its memory instead, and has one thread.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { THREADS = 4, RECORDS = 4000, LEN = 1000 };

static const char *how;
static long when = -1, spared;
static pthread_barrier_t all;

static void check(int holds, const char *what) {
    if (!holds) perror(what), _exit(1);
}

static void *take(size_t len) { return mmap(0, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static void use_up_address_space(void) {
    void *spare = take(spared);
    for (size_t len = 1 << 30; len >= 4096; len /= 2)
        while (take(len) != MAP_FAILED) {}
    munmap(spare, spared);
}

static void *write_records(void *number) {
    char name[] = {'s', '/', 'f', '0' + (long)number, 0}, record[LEN];
    int fd = open(name, O_RDWR | O_CREAT | O_TRUNC | (strcmp(how, "append") ? 0 : O_APPEND), 0644);
    for (long at = 0; at < RECORDS; at++) {
        if (at == when) {
            if (pthread_barrier_wait(&all)) use_up_address_space();
            pthread_barrier_wait(&all);
        }
        memset(record, 1 + at % 250, LEN);
        // Every other write goes back, so a landing must sort them.
        off_t offset = (at ^ 1) * LEN * 3 / 4;
        check((strcmp(how, "overlap") ? write(fd, record, LEN) : pwrite(fd, record, LEN, offset)) == LEN, "write");
    }
    check(pread(fd, record, LEN, 0) == LEN, "read");
    check(!close(fd), "close");
    return 0;
}

int main(int count, char **arguments) {
    how = arguments[1];
    if (!strcmp(arguments[2], "locked")) {
        check(!mlockall(MCL_CURRENT | MCL_FUTURE), "mlockall");
        return write_records(0) != 0;
    }
    when = atol(arguments[2]), spared = atol(arguments[3]) << 10;
    check(!setrlimit(RLIMIT_AS, &(struct rlimit){1 << 29, 1 << 29}), "setrlimit");
    pthread_t threads[THREADS];
    pthread_barrier_init(&all, 0, THREADS);
    for (long at = 0; at < THREADS; at++) check(!pthread_create(&threads[at], 0, write_records, (void *)at), "thread");
    for (long at = 0; at < THREADS; at++) pthread_join(threads[at], 0);
}
