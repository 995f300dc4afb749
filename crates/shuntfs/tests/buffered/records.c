// Writers that work at once, and a check of what they leave.
//   records write HOW FILE COUNTS WRITERS RECORDS [kill]    COUNTS gets each writer's accepted writes, and the kills
//   records beside append FILE COUNTS WRITERS RECORDS       is one more writer, for the check to count
//   records check HOW FILE COUNTS WRITERS RECORDS
// HOW is strided, append, or one of those that share a position: forks, threads, signals.
// With `kill`, writers are killed at random and others go on in their place.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define NEED(is_met) ((is_met) ? (void)0 : (fprintf(stderr, "line %d: %m\n", __LINE__), exit(1)))
// A length that divides a page, so that not even the kernel tears a killed write.
enum { WORDS = 16, LEN = 8 * WORDS, MOST = 512, KILLS = MOST - 1, LARGE = 300 };

static volatile uint64_t *accepted;
static long writers, records;
static char *how, *path;
static int common;

static int is(const char *name) { return !strcmp(how, name); }
static uint64_t tag(uint64_t writer, uint64_t number) { return (writer + 1) << 32 | number; }

// Now and then a write is too large for a ring.
static void put(int fd, long writer, int may_be_large) {
    uint64_t number = accepted[writer];
    uint64_t count = may_be_large && number % 5000 == 4000 && number + LARGE <= records ? LARGE : 1, words[count * WORDS];
    for (size_t at = 0; at < count * WORDS; at++) words[at] = tag(writer, number + at / WORDS);
    ssize_t len = is("strided") ? pwrite(fd, words, LEN, (number * writers + writer) * LEN) : write(fd, words, sizeof words);
    NEED(len == sizeof words);
    accepted[writer] = number + count;
}

static void *work(void *writer) {
    int fd = is("strided") ? open(path, O_WRONLY) : is("append") ? open(path, O_WRONLY | O_APPEND) : common;
    while (accepted[(long)writer] < records) put(fd, (long)writer, is("threads") || is("signals"));
    return NULL;
}

static void on_timer(int signal) {
    if (signal == SIGALRM && accepted[1] < records) put(common, 1, 0);
}

static pid_t start(long writer) {
    pid_t child = fork();
    if (!child) work((void *)writer), exit(0);
    return child;
}

static void write_all(int kills) {
    pthread_t threads[MOST];
    pid_t children[MOST];
    int status;
    NEED((common = open(path, O_WRONLY | O_CREAT, 0644)) >= 0);
    if (is("signals")) {
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_timer, .sa_flags = SA_RESTART}, NULL);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
        work(0);
        setitimer(ITIMER_REAL, &(struct itimerval){{0}, {0}}, NULL);
    } else if (is("threads")) {
        for (long writer = 0; writer < writers; writer++) NEED(!pthread_create(&threads[writer], NULL, work, (void *)writer));
        for (long writer = 0; writer < writers; writer++) pthread_join(threads[writer], NULL);
    } else {
        for (long writer = 0; writer < writers; writer++) children[writer] = start(writer);
        for (long writer; kills && accepted[writer = rand() % writers] < records; children[writer] = start(writer)) {
            usleep(rand() % 1500);
            accepted[KILLS]++;
            kill(children[writer], SIGKILL);
            NEED(waitpid(children[writer], &status, 0) > 0 && (status == 0 || status == SIGKILL));
        }
        while (wait(&status) > 0) NEED(status == 0);
    }
}

// One more appender, until another has finished.
static void write_beside(void) {
    NEED((common = open(path, O_WRONLY | O_CREAT | O_APPEND, 0644)) >= 0);
    for (alarm(120); accepted[0] < records; usleep(200)) put(common, writers, 0);
}

// A killed writer's last write may be there without having been counted, and so be there twice.
static void check(void) {
    uint64_t words[WORDS], next[MOST] = {0}, repeats = 0;
    FILE *file = fopen(path, "r");
    for (long place = 0; file && fread(words, LEN, 1, file) == 1; place++) {
        uint64_t writer = (words[0] >> 32) - 1, number = (uint32_t)words[0];
        if (is("strided") && place / writers >= accepted[place % writers]) continue;
        for (int at = 1; at < WORDS; at++) NEED(words[at] == words[0]);
        NEED(writer < writers && (number == next[writer] || number + 1 == next[writer]));
        NEED(!is("strided") || place == number * writers + writer);
        repeats += number < next[writer], next[writer] = number + 1;
    }
    for (long writer = 0; writer < writers; writer++) NEED(next[writer] - accepted[writer] <= 1);
    NEED(repeats <= accepted[KILLS]);
}

int main(int count, char **arguments) {
    NEED(count >= 7);
    how = arguments[2], path = arguments[3], writers = atol(arguments[5]), records = atol(arguments[6]);
    int counts = open(arguments[4], O_RDWR | O_CREAT, 0644);
    NEED(ftruncate(counts, 8 * MOST) == 0);
    accepted = mmap(NULL, 8 * MOST, PROT_READ | PROT_WRITE, MAP_SHARED, counts, 0);
    if (!strcmp(arguments[1], "check")) check();
    else if (!strcmp(arguments[1], "beside")) write_beside();
    else write_all(count > 7);
}
