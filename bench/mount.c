/* One workload of bench/mount.py: mount WORKLOAD DIRECTORY FILES SECONDS THREADS
 * Prints operations per second. With SECONDS it warms the caches and then runs for that long;
 * with 0 it does each of FILES steps once. DIRECTORY holds `large`, `parts/N` for each thread,
 * and `small/D/F` and `pages/D/F` with 200 files in each D. What it makes goes under `new/`. */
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

enum { SMALL = 4 << 10, PAGE = 16 << 10, SERVED = 128 << 10, CHUNK = 1 << 20, PART = 4 << 20, LARGE = 128 << 20 };
enum { PER_DIRECTORY = 200, MAX_THREADS = 128, NAME = 64, CREATE = O_WRONLY | O_CREAT | O_EXCL };

struct worker {
    pthread_t thread;
    long number, done;
    unsigned seed;
    int file;
    char *buffer;
};

static long files, threads;
static double start, seconds;
static pthread_barrier_t ready;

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

static char *path(char *into, const char *top, long index, const char *suffix) {
    index %= files;
    sprintf(into, "%s/%ld/%ld%s", top, index / PER_DIRECTORY, index % PER_DIRECTORY, suffix);
    return into;
}

static void get(struct worker *w, long length, off_t offset) { whole(pread(w->file, w->buffer, length, offset), length, "read"); }
static void put(struct worker *w, long length, off_t offset) { whole(pwrite(w->file, w->buffer, length, offset), length, "write"); }
static off_t random_block(struct worker *w) { return (off_t)(rand_r(&w->seed) % (LARGE / SMALL)) * SMALL; }

static void random_read(struct worker *w, long i) { get(w, SMALL, random_block(w)); }
static void random_write(struct worker *w, long i) { put(w, SMALL, random_block(w)); }
static void read_small(struct worker *w, long i) { get(w, SMALL, w->done * SMALL % LARGE); }
static void read_chunks(struct worker *w, long i) { get(w, CHUNK, w->done * CHUNK % LARGE); }
static void read_part(struct worker *w, long i) { get(w, SMALL, w->done * SMALL % PART); }
static void write_small(struct worker *w, long i) { put(w, SMALL, w->done * SMALL); }
static void write_chunks(struct worker *w, long i) { put(w, CHUNK, w->done * CHUNK); }

static void load(struct worker *w, const char *name, long room, long length) {
    int file = must(open(name, O_RDONLY), name);
    whole(read(file, w->buffer, room), length, name);
    must(close(file), name);
}

static void store(struct worker *w, const char *name, int flags, long length) {
    int file = must(open(name, flags, 0644), name);
    whole(write(file, w->buffer, length), length, name);
    must(close(file), name);
}

static void read_file(struct worker *w, long i) { load(w, path((char[NAME]){0}, "small", i, ""), SMALL, SMALL); }
static void create_file(struct worker *w, long i) { store(w, path((char[NAME]){0}, "new", i, ""), CREATE, SMALL); }
static void delete_file(struct worker *w, long i) { must(unlink(path((char[NAME]){0}, "new", i, "")), "unlink"); }
static void stat_file(struct worker *w, long i) { must(lstat(path((char[NAME]){0}, "small", i, ""), &(struct stat){0}), "stat"); }

static void stat_missing(struct worker *w, long i) {
    char name[NAME];
    if (lstat(path(name, "small", i % PER_DIRECTORY, ".missing"), &(struct stat){0}) == 0) errx(1, "%s exists", name);
}

static void rename_file(struct worker *w, long i) {
    char from[NAME], to[NAME];
    must(rename(path(from, "new", i, ""), path(to, "new", i, ".old")), from);
}

/* The loop of Filebench's file server: create and write, append, read, stat, delete. */
static void serve_file(struct worker *w, long i) {
    char name[NAME];
    store(w, path(name, "new", i, ""), CREATE, SERVED);
    store(w, name, O_WRONLY | O_APPEND, PAGE);
    load(w, name, CHUNK, SERVED + PAGE);
    stat_file(w, rand_r(&w->seed));
    must(unlink(name), name);
}

/* The loop of its web server: read ten files, and append to the one log. */
static void serve_pages(struct worker *w, long i) {
    char name[NAME];
    for (int page = 0; page < 10; page++) load(w, path(name, "pages", rand_r(&w->seed), ""), CHUNK, PAGE);
    whole(write(w->file, w->buffer, PAGE), PAGE, "append");
}

/* One listing for each directory's worth of steps, so that the rate is in names. */
static void list(long i, int with_attributes) {
    if (i % PER_DIRECTORY) return;
    char name[NAME];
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
    const char *file; /* that each thread holds open; %ld is the thread's number */
    int flags;
} workloads[] = {
    {"random-read", random_read, "large", O_RDONLY},
    {"random-write", random_write, "large", O_WRONLY},
    {"read-small", read_small, "large", O_RDONLY},
    {"read-chunks", read_chunks, "large", O_RDONLY},
    {"read-parts", read_part, "parts/%ld", O_RDONLY},
    {"write-small", write_small, "new/stream%ld", CREATE},
    {"write-chunks", write_chunks, "new/stream%ld", CREATE},
    {"web-server", serve_pages, "new/log", O_WRONLY | O_CREAT | O_APPEND},
    {"file-server", serve_file},
    {"read", read_file},
    {"stat", stat_file},
    {"missing", stat_missing},
    {"create", create_file},
    {"rename", rename_file},
    {"delete", delete_file},
    {"list", list_names},
    {"list-long", list_long},
}, *chosen;

static void *work(void *argument) {
    struct worker *w = argument;
    long share = files / threads;
    pthread_barrier_wait(&ready);
    for (w->done = 0; seconds ? w->done % 16 || now() - start < seconds : w->done < share; w->done++)
        chosen->step(w, w->number * share + w->done);
    return NULL;
}

static double run(struct worker *workers) {
    long done = 0;
    for (long t = 0; t < threads; t++)
        if (pthread_create(&workers[t].thread, NULL, work, &workers[t])) errx(1, "cannot start a thread");
    start = now();
    pthread_barrier_wait(&ready);
    for (long t = 0; t < threads; t++) {
        pthread_join(workers[t].thread, NULL);
        done += workers[t].done;
    }
    return done / (now() - start);
}

static void warm(struct worker *workers) {
    if (!chosen->file) {
        run(workers);
        return;
    }
    /* Whole pages are written without being read, so a writer needs no cache of the mount's. */
    if (chosen->flags != O_RDONLY) return;
    for (long t = 0; t < (strchr(chosen->file, '%') ? threads : 1); t++)
        while (must(read(workers[t].file, workers[t].buffer, CHUNK), "read")) continue;
}

int main(int argc, char **argv) {
    if (argc != 6) errx(2, "usage: WORKLOAD DIRECTORY FILES SECONDS THREADS");
    for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++)
        if (!strcmp(workloads[i].name, argv[1])) chosen = &workloads[i];
    files = atol(argv[3]);
    threads = atol(argv[5]);
    if (!chosen || files < threads || threads < 1 || threads > MAX_THREADS) errx(2, "bad arguments");
    must(chdir(argv[2]), argv[2]);
    pthread_barrier_init(&ready, NULL, threads + 1);

    static struct worker workers[MAX_THREADS];
    for (long t = 0; t < threads; t++) {
        workers[t] = (struct worker){.number = t, .seed = t + 1, .buffer = aligned_alloc(SMALL, CHUNK)};
        memset(workers[t].buffer, 'x', CHUNK);
        if (!chosen->file) continue;
        char name[NAME];
        sprintf(name, chosen->file, t);
        workers[t].file = must(open(name, chosen->flags, 0644), name);
    }
    if (atof(argv[4]) > 0) {
        warm(workers);
        seconds = atof(argv[4]);
    }
    printf("%f\n", run(workers));
    return 0;
}
