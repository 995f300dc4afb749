/* One workload of bench/mount.py: mount WORKLOAD DIRECTORY FILES SECONDS THREADS
 * Prints operations per second. DIRECTORY holds `large`, and `small/D/F` with 200 files in each D. */
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { SMALL = 4096, CHUNK = 1 << 20, LARGE = 64 << 20, PER_DIRECTORY = 200, MAX_THREADS = 128 };

struct worker {
    pthread_t thread;
    long first, done;
    unsigned seed;
    int large;
    char *buffer;
};

static long files, threads;
static double seconds;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static long must(long result, const char *what) {
    if (result < 0) err(1, "%s", what);
    return result;
}

static void whole(long result, long length, const char *what) {
    if (must(result, what) != length) errx(1, "%s: %ld bytes of %ld", what, result, length);
}

static char *path(char *into, long index, const char *suffix) {
    index %= files;
    sprintf(into, "small/%ld/%ld%s", index / PER_DIRECTORY, index % PER_DIRECTORY, suffix);
    return into;
}

static off_t random_block(struct worker *w) { return (off_t)(rand_r(&w->seed) % (LARGE / SMALL)) * SMALL; }
static off_t chunk(long i) { return (off_t)(i % (LARGE / CHUNK)) * CHUNK; }

static void random_read(struct worker *w, long i) { whole(pread(w->large, w->buffer, SMALL, random_block(w)), SMALL, "read"); }
static void random_write(struct worker *w, long i) { whole(pwrite(w->large, w->buffer, SMALL, random_block(w)), SMALL, "write"); }
static void stream_read(struct worker *w, long i) { whole(pread(w->large, w->buffer, CHUNK, chunk(i)), CHUNK, "read"); }
static void stream_write(struct worker *w, long i) { whole(pwrite(w->large, w->buffer, CHUNK, chunk(i)), CHUNK, "write"); }

static void read_file(struct worker *w, long i) {
    char name[64];
    int file = must(open(path(name, i, ""), O_RDONLY), name);
    whole(read(file, w->buffer, SMALL), SMALL, name);
    must(close(file), name);
}

static void stat_file(struct worker *w, long i) {
    char name[64];
    struct stat status;
    must(lstat(path(name, i, ""), &status), name);
}

static void stat_missing(struct worker *w, long i) {
    char name[64];
    struct stat status;
    if (lstat(path(name, i % PER_DIRECTORY, ".missing"), &status) == 0) errx(1, "%s exists", name);
}

static void create_file(struct worker *w, long i) {
    char name[64];
    int file = must(open(path(name, i, ".new"), O_WRONLY | O_CREAT | O_EXCL, 0644), name);
    whole(write(file, w->buffer, SMALL), SMALL, name);
    must(close(file), name);
}

static void rename_file(struct worker *w, long i) {
    char from[64], to[64];
    must(rename(path(from, i, ".new"), path(to, i, ".old")), from);
}

static void delete_file(struct worker *w, long i) {
    char name[64];
    must(unlink(path(name, i, ".old")), name);
}

/* One listing for each directory's worth of steps, so that the rate is in names. */
static void list(long i, int with_attributes) {
    if (i % PER_DIRECTORY) return;
    char name[64];
    sprintf(name, "small/%ld", i % files / PER_DIRECTORY);
    DIR *directory = opendir(name);
    if (!directory) err(1, "%s", name);
    struct stat status;
    for (struct dirent *entry; (entry = readdir(directory));)
        if (with_attributes) must(fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW), name);
    closedir(directory);
}

static void list_names(struct worker *w, long i) { list(i, 0); }
static void list_long(struct worker *w, long i) { list(i, 1); }

static const struct workload {
    const char *name;
    void (*step)(struct worker *, long);
    int large_flags; /* how to open `large`, or -1 */
} workloads[] = {
    {"random-read", random_read, O_RDONLY}, {"random-write", random_write, O_WRONLY},
    {"stream-read", stream_read, O_RDONLY}, {"stream-write", stream_write, O_WRONLY},
    {"read", read_file, -1},                {"stat", stat_file, -1},
    {"missing", stat_missing, -1},          {"create", create_file, -1},
    {"rename", rename_file, -1},            {"delete", delete_file, -1},
    {"list", list_names, -1},               {"list-long", list_long, -1},
}, *chosen;

static double start;

/* With no SECONDS, each file once. */
static void *work(void *argument) {
    struct worker *w = argument;
    while (seconds ? w->done % 16 || now() - start < seconds : w->done < files / threads)
        chosen->step(w, w->first + w->done++);
    return NULL;
}

static double run(struct worker *workers) {
    long done = 0;
    start = now();
    for (long t = 0; t < threads; t++) {
        workers[t].done = 0;
        if (pthread_create(&workers[t].thread, NULL, work, &workers[t])) errx(1, "cannot start a thread");
    }
    for (long t = 0; t < threads; t++) {
        pthread_join(workers[t].thread, NULL);
        done += workers[t].done;
    }
    return done / (now() - start);
}

int main(int argc, char **argv) {
    if (argc != 6) errx(2, "usage: WORKLOAD DIRECTORY FILES SECONDS THREADS");
    for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++)
        if (!strcmp(workloads[i].name, argv[1])) chosen = &workloads[i];
    files = atol(argv[3]);
    threads = atol(argv[5]);
    if (!chosen || files < 1 || threads < 1 || threads > MAX_THREADS) errx(2, "bad arguments");
    must(chdir(argv[2]), argv[2]);

    static struct worker workers[MAX_THREADS];
    for (long t = 0; t < threads; t++) {
        workers[t] = (struct worker){.first = t * (files / threads), .seed = t + 1, .buffer = aligned_alloc(SMALL, CHUNK)};
        memset(workers[t].buffer, 'x', CHUNK);
        if (chosen->large_flags >= 0) workers[t].large = must(open("large", chosen->large_flags), "large");
    }
    if (atof(argv[4]) > 0) {
        /* A timed workload is a warm one. */
        if (chosen->large_flags < 0) run(workers);
        else for (long i = 0; i < LARGE / CHUNK; i++) (chosen->large_flags == O_RDONLY ? stream_read : stream_write)(workers, i);
        seconds = atof(argv[4]);
    }
    printf("%f\n", run(workers));
    return 0;
}
