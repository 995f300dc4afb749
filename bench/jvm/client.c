// The load for the JVM benchmarks. Prints the seconds that it took.
//
//   client write DIR THREADS FILES SIZE   creates FILES files, in a directory for each thread
//   client read  DIR THREADS FILES SIZE   opens each, reads it to its end, and closes it
//
// close() does not wait for its RELEASE request, and libfuse lets thousands of those queue up. So
// if $WAITING names the mount's count of unanswered requests, the clock runs until that is zero.

#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static const char *mode;
static long threads, files, size;
static char **names;
static pthread_barrier_t ready, go;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void write_file(const char *name, const char *buffer) {
    int file = open(name, O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (file < 0 || write(file, buffer, size) != size || close(file))
        err(1, "writing %s", name);
}

static void read_file(const char *name, char *buffer) {
    int file = open(name, O_RDONLY);
    long total = 0, count = -1;
    while (file >= 0 && (count = read(file, buffer, size)) > 0)
        total += count;
    if (count < 0 || close(file))
        err(1, "reading %s", name);
    if (total != size)
        errx(1, "%s has %ld bytes, not %ld", name, total, size);
}

static void *work(void *first) {
    char *buffer = memset(aligned_alloc(4096, (size + 4095) / 4096 * 4096), 1, size);
    pthread_barrier_wait(&ready);
    pthread_barrier_wait(&go);
    for (long i = (long)first; i < files; i += threads)
        strcmp(mode, "write") ? read_file(names[i], buffer) : write_file(names[i], buffer);
    return NULL;
}

static void make_names(void) {
    char name[PATH_MAX];
    for (long i = 0; i < files; i++) {
        snprintf(name, sizeof name, "%ld", i % threads);
        if (i < threads && !strcmp(mode, "write") && mkdir(name, 0755))
            err(1, "mkdir %s", name);
        snprintf(name, sizeof name, "%ld/%ld", i % threads, i);
        names[i] = strdup(name);
    }
}

static void wait_for_releases(const char *counter) {
    for (long waiting = 1; counter && waiting;) {
        FILE *file = fopen(counter, "r");
        if (!file || fscanf(file, "%ld", &waiting) != 1)
            err(1, "%s", counter);
        fclose(file);
        if (waiting)
            usleep(100);
    }
}

int main(int count, char **arguments) {
    if (count != 6)
        errx(2, "usage: client write|read DIR THREADS FILES SIZE");
    mode = arguments[1];
    threads = atol(arguments[3]), files = atol(arguments[4]), size = atol(arguments[5]);
    if (chdir(arguments[2]))
        err(1, "%s", arguments[2]);
    names = calloc(files, sizeof *names);
    make_names();

    pthread_t *workers = calloc(threads, sizeof *workers);
    pthread_barrier_init(&ready, NULL, threads + 1);
    pthread_barrier_init(&go, NULL, threads + 1);
    for (long i = 0; i < threads; i++)
        if (pthread_create(&workers[i], NULL, work, (void *)i))
            errx(1, "cannot start a thread");
    pthread_barrier_wait(&ready);
    double start = now();
    pthread_barrier_wait(&go);
    for (long i = 0; i < threads; i++)
        pthread_join(workers[i], NULL);
    wait_for_releases(getenv("WAITING"));
    printf("%.6f\n", now() - start);
}
