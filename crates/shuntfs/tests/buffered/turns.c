// Processes take turns to make random calls on one file, and the same on a model outside the store.
// Usage: turns FILE MODEL SEED. Most turns are bursts, so that rings fill and land; some end in a kill.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PLAYERS = 4, TURNS = 500, SPAN = 3 << 20, LARGE = 100000 };
#define NEED(is_met) ((is_met) ? (void)0 : (fprintf(stderr, "turn %d, line %d: %m\n", shared->turn, __LINE__), exit(1)))
// Makes a call on the file and on the model, which must agree.
#define BOTH(pair, call) ({ \
    long got[2]; \
    for (int side = 0; side < 2; side++) { int fd = (pair)[side]; got[side] = (call); } \
    NEED(got[0] == got[1]); \
    got[0]; })

static struct { sem_t go[PLAYERS], done; int turn; unsigned seed; } *shared;
static char **paths, noise[2 * LARGE], found[2][LARGE];
static int own[2], appending[2], inherited[2];

static int below(int limit) { return rand_r(&shared->seed) % limit; }
static char *bytes(void) { return noise + below(LARGE); }

static void reopen(int *pair, int flags) {
    for (int side = 0; side < 2; side++) {
        NEED(pair[side] == 0 || close(pair[side]) == 0);
        NEED((pair[side] = open(paths[side], flags, 0644)) >= 0);
    }
}

static void compare(off_t at, size_t len) {
    long count = BOTH(own, pread(fd, found[side], len, at));
    NEED(count >= 0 && !memcmp(found[0], found[1], count));
}

static void *burst(void *player) {
    int len = 1 + below(below(2) ? 200 : 5000), count = 1 + below(below(2) ? 20 : 5000), kind = below(8);
    off_t at = below(SPAN), stride = len * (below(2) ? PLAYERS : 1);
    // Strides that interleave with the other players', and so land without theirs.
    if (kind == 0) len = 128, stride = len * PLAYERS, at = below(4) * 1000 * stride + (long)player * len;
    for (int done = 0; count-- && done < SPAN / 2; done += len, at = (at + stride) % SPAN) {
        char *data = bytes();
        if (kind == 3) at = below(SPAN / 100);
        if (kind <= 3) BOTH(own, pwrite(fd, data, len, at));
        if (kind == 4 || kind == 5) BOTH(own, write(fd, data, len));
        if (kind == 5) BOTH(own, (lseek(fd, -len, SEEK_CUR), write(fd, data + 1, 1), lseek(fd, len - 1, SEEK_CUR)));
        if (kind == 6) BOTH(appending, write(fd, data, len));
        if (kind == 7) BOTH(inherited, write(fd, data, len));
    }
    if (kind == 6 && below(4) == 0) BOTH(appending, lseek(fd, 0, SEEK_CUR));
    return NULL;
}

static void play(long player) {
    struct stat stat;
    pthread_t thread;
    int status;
    off_t at = below(SPAN);
    char *data = bytes();
    switch (below(40)) {
    case 0: BOTH(own, ftruncate(fd, at)); break;
    case 1: reopen(own, O_RDWR | (below(4) ? 0 : O_TRUNC)); break;
    case 2: BOTH(own, (fstat(fd, &stat), stat.st_size)); break;
    case 3: BOTH(own, (lstat(paths[side], &stat), stat.st_size + 0 * fd)); break;
    case 4: BOTH(own, lseek(fd, 0, SEEK_END)); break;
    case 5: BOTH(own, write(fd, data, LARGE)); break;
    case 6: BOTH(own, read(fd, found[side], 100)); break;
    case 7: BOTH(own, lseek(fd, at, SEEK_SET)); BOTH(inherited, lseek(fd, at, SEEK_SET)); break;
    case 8: compare(at, LARGE); break;
    case 9: BOTH(own, ({ int copy = dup(fd); write(copy, data, 7); close(copy); lseek(fd, 0, SEEK_CUR); })); break;
    case 10:
        if (fork() == 0) BOTH(own, write(fd, data, 9)), _exit(0);
        NEED(wait(&status) > 0 && status == 0);
        BOTH(own, lseek(fd, 0, SEEK_CUR));
        break;
    case 11: case 12: NEED(!pthread_create(&thread, NULL, burst, (void *)player) && !pthread_join(thread, NULL)); break;
    case 13: case 14: burst((void *)player); raise(SIGKILL);
    default: burst((void *)player);
    }
}

static pid_t start(long player) {
    pid_t child = fork();
    if (child) return child;
    reopen(own, O_RDWR);
    reopen(appending, O_WRONLY | O_APPEND);
    for (;;) {
        NEED(sem_wait(&shared->go[player]) == 0);
        if (shared->turn == TURNS) exit(0);
        play(player);
        sem_post(&shared->done);
    }
}

int main(int count, char **arguments) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    NEED(count == 4);
    paths = arguments + 1, shared->seed = atoi(arguments[3]);
    for (size_t at = 0; at < sizeof noise; at++) noise[at] = 1 + below(255);
    reopen(inherited, O_RDWR | O_CREAT | O_TRUNC);
    sem_init(&shared->done, 1, 0);
    pid_t players[PLAYERS];
    for (int player = 0; player < PLAYERS; player++) sem_init(&shared->go[player], 1, 0), players[player] = start(player);
    for (int status; shared->turn < TURNS; shared->turn++) {
        int player = below(PLAYERS);
        sem_post(&shared->go[player]);
        while (sem_trywait(&shared->done)) {
            if (waitpid(players[player], &status, WNOHANG) <= 0) { usleep(20); continue; }
            NEED(status == SIGKILL);
            players[player] = start(player);
            break;
        }
    }
    for (int player = 0; player < PLAYERS; player++) sem_post(&shared->go[player]);
    for (int status; wait(&status) > 0;) NEED(status == 0);
}
