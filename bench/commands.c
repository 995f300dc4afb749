// commands HOW FILE SIZE MIB PROCESSES: the processes move so many MiB in all, SIZE bytes at a time.
// HOW is strided, staggered, cube, append, sequential, read, random-read or small-files.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

// A 3-D array whose planes are cut into two columns of blocks, each with 64 rows.
static long place_in_cube(long n, long rank, long ranks) { return ((n / 64 * ranks / 2 + rank / 2) * 64 + n % 64) * 2 + rank % 2; }

// As mdtest does: all files are written, then looked at, then read, then removed.
static void use_small_files(const char *prefix, long size, long count, long rank) {
    char *bytes = memset(malloc(size), 'a' + rank, size), path[256];
    for (int phase = 0; phase < 4; phase++)
        for (long n = 0; n < count; n++) {
            struct stat status;
            snprintf(path, sizeof path, "%s.%ld.%ld", prefix, rank, n);
            int fd = phase % 2 ? -1 : open(path, phase ? O_RDONLY : O_WRONLY | O_CREAT | O_TRUNC, 0644);
            if (phase == 0   ? write(fd, bytes, size) != size || close(fd)
                : phase == 1 ? stat(path, &status)
                : phase == 2 ? read(fd, bytes, size) != size || close(fd)
                             : unlink(path))
                err(1, "%s", path);
        }
}

static void work(const char *how, const char *path, long size, long count, long rank, long ranks) {
    if (!strcmp(how, "small-files")) return use_small_files(path, size, count, rank);
    int is_staggered = !strcmp(how, "staggered"), is_strided = is_staggered || !strcmp(how, "strided");
    if (is_staggered) usleep(rank * 10000);
    int is_random = !strcmp(how, "random-read"), reads = !!strstr(how, "read");
    int is_cube = !strcmp(how, "cube");
    int fd = open(path, reads ? O_RDONLY : O_WRONLY | O_CREAT | (strcmp(how, "append") ? 0 : O_APPEND), 0644);
    char *bytes = memset(malloc(size), 'a' + rank, size);
    for (long n = 0; n < count; n++) {
        long done = is_strided  ? pwrite(fd, bytes, size, (n * ranks + rank) * size)
                    : is_cube   ? pwrite(fd, bytes, size, place_in_cube(n, rank, ranks) * size)
                    : is_random ? pread(fd, bytes, size, random() % count * size)
                    : reads     ? read(fd, bytes, size)
                                : write(fd, bytes, size);
        if (done != size) err(1, "%s", path);
    }
    if (close(fd)) err(1, "%s", path);
}

int main(int argc, char **argv) {
    if (argc != 6) errx(2, "usage: commands HOW FILE SIZE MIB PROCESSES");
    long size = atol(argv[3]), ranks = atol(argv[5]), count = (atol(argv[4]) << 20) / size / ranks;
    for (long rank = 0; rank < ranks; rank++)
        if (fork() == 0) work(argv[1], argv[2], size, count, rank, ranks), exit(0);
    int status, has_failed = 0;
    while (wait(&status) > 0) has_failed |= status;
    return !!has_failed;
}
