// Keeps three writers at work on one file, and kills one after another in the middle of its work.
// Usage: writers append|shared|offset FILE BOARD. kills.rs lays out the board and the records.
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WRITERS = 3, LIVES = 1024, WRITES = 600, LARGE = 70000, REGION = 200000 };

struct board {
    _Atomic uint64_t allowed, is_gentle, lives, keeper, accepted[LIVES];
};

static struct board *board;
static unsigned char pattern[LARGE + 256], record[LARGE];

static void need(int is_met, const char *what) {
    if (!is_met) {
        perror(what);
        exit(1);
    }
}

static void live(const char *mode, const char *path, int shared, uint64_t life) {
    int is_offset = !strcmp(mode, "offset");
    int fd = !strcmp(mode, "shared") ? shared : open(path, is_offset ? O_WRONLY : O_WRONLY | O_APPEND);
    need(fd >= 0, "open");
    off_t at = life * REGION;
    for (uint64_t number = 0; number < WRITES; number++) {
        ssize_t len = number % 250 == 249 ? LARGE : 8 + number % 60;
        uint64_t header = (life + 1) << 32 | number;
        memcpy(record, &header, 8);
        memcpy(record + 8, pattern + (life + number) % 256, len - 8);
        need((is_offset ? pwrite(fd, record, len, at) : write(fd, record, len)) == len, "write");
        at += len;
        board->accepted[life] = number + 1;
        // On a busy machine, the killer would otherwise come only after the last write.
        if (number % 100 == 99) usleep(1);
    }
    _exit(0);
}

int main(int count, char **arguments) {
    need(count == 4, "usage");
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, open(arguments[3], O_RDWR), 0);
    int shared = open(arguments[2], O_WRONLY | O_CREAT, 0644);
    need(board != MAP_FAILED && shared >= 0 && lseek(shared, 0, SEEK_END) >= 0, "start");
    for (size_t at = 0; at < sizeof pattern; at++) pattern[at] = at % 251 + 1;
    board->keeper = getppid();
    srand(board->lives);

    pid_t writers[WRITERS] = {0};
    uint64_t lives[WRITERS] = {0};
    for (;;) {
        while (board->lives >= board->allowed) usleep(200);
        int seat = rand() % WRITERS, status;
        if (board->allowed == UINT64_MAX) {
            while (wait(&status) > 0) need(status == 0, "a writer failed");
            return 0;
        }
        if (writers[seat]) {
            uint64_t enough = rand() % WRITES;
            pid_t ended;
            while (!(ended = waitpid(writers[seat], &status, WNOHANG)) && board->accepted[lives[seat]] < enough)
                usleep(1);
            if (!ended && !board->is_gentle) kill(writers[seat], SIGKILL);
            if (!ended) waitpid(writers[seat], &status, 0);
            need(status == 0 || status == SIGKILL, "a writer failed");
        }
        lives[seat] = board->lives++;
        need(lives[seat] < LIVES && (writers[seat] = fork()) >= 0, "fork");
        if (!writers[seat]) live(arguments[1], arguments[2], shared, lives[seat]);
    }
}
