// Puts a server at a distance.
//
//   unshare --net delay PID MILLISECONDS
//
// Listens, in the network that it starts in, on each TCP port on which the network of process PID has a
// listener, and relays to there. Every byte from a client arrives MILLISECONDS late, so each request takes that
// much longer, however many are under way. Prints a line when it is ready, and ends with standard input.

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_PORTS = 64, CHUNK = 1 << 16, PIPE_SIZE = 1 << 20, LISTENING = 0x0A };

struct link {
    int client, server;
};

struct chunk {
    struct chunk *next;
    long due, length;
    char bytes[];
};

static long delay;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void *answer(void *argument) {
    struct link *link = argument;
    int ends[2];
    if (pipe(ends))
        err(1, "pipe");
    fcntl(ends[0], F_SETPIPE_SZ, PIPE_SIZE);
    long count, moved = 1;
    while (moved > 0 && (count = splice(link->server, NULL, ends[1], NULL, PIPE_SIZE, 0)) > 0)
        while (count > 0 && (moved = splice(ends[0], NULL, link->client, NULL, count, 0)) > 0)
            count -= moved;
    shutdown(link->client, SHUT_RDWR);
    close(ends[0]), close(ends[1]);
    return NULL;
}

static void *relay(void *argument) {
    struct link *link = argument;
    pthread_t answers;
    if (pthread_create(&answers, NULL, answer, link))
        errx(1, "cannot start a thread");
    struct chunk *first = NULL, *last = NULL;
    char bytes[CHUNK];
    for (struct pollfd client = {link->client, POLLIN, 0}; client.fd >= 0 || first;) {
        long wait = first ? first->due - now() : 0;
        if (first && wait <= 0) {
            struct chunk *sent = first;
            send(link->server, sent->bytes, sent->length, 0);
            first = sent->next;
            free(sent);
        } else if (ppoll(&client, 1, first ? &(struct timespec){wait / 1000000000, wait % 1000000000} : NULL, NULL) > 0) {
            long length = read(client.fd, bytes, CHUNK);
            if (length <= 0) {
                client.fd = -1;
                continue;
            }
            struct chunk *chunk = malloc(sizeof *chunk + length);
            *chunk = (struct chunk){NULL, now() + delay, length};
            memcpy(chunk->bytes, bytes, length);
            *(first ? &last->next : &first) = chunk;
            last = chunk;
        }
    }
    shutdown(link->server, SHUT_RDWR);
    pthread_join(answers, NULL);
    close(link->client), close(link->server);
    free(link);
    return NULL;
}

static int listen_like(const char *process, const char *table, struct pollfd *listeners, int count) {
    char line[256];
    snprintf(line, sizeof line, "/proc/%s/net/%s", process, table);
    FILE *sockets = fopen(line, "r");
    for (unsigned port, state; sockets && count < MOST_PORTS && fgets(line, sizeof line, sockets);) {
        if (sscanf(line, "%*d: %*[0-9A-F]:%x %*s %x", &port, &state) != 2 || state != LISTENING)
            continue;
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
        int listener = socket(AF_INET, SOCK_STREAM, 0);
        if (!bind(listener, (void *)&address, sizeof address) && !listen(listener, 1024))
            listeners[count++] = (struct pollfd){listener, POLLIN, 0};
    }
    return count;
}

static void take(int listener) {
    struct link *link = malloc(sizeof *link);
    *link = (struct link){accept(listener, NULL, NULL), socket(AF_INET, SOCK_STREAM, 0)};
    struct sockaddr_in address;
    pthread_t thread;
    if (getsockname(link->client, (void *)&address, &(socklen_t){sizeof address}) ||
        connect(link->server, (void *)&address, sizeof address))
        err(1, "relaying");
    setsockopt(link->client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(link->server, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (pthread_create(&thread, NULL, relay, link) || pthread_detach(thread))
        errx(1, "cannot start a thread");
}

int main(int count, char **arguments) {
    if (count != 3)
        errx(2, "usage: delay PID MILLISECONDS");
    delay = atol(arguments[2]) * 1000000;
    signal(SIGPIPE, SIG_IGN);
    struct pollfd watched[MOST_PORTS] = {{STDIN_FILENO, POLLIN, 0}};
    int total = listen_like(arguments[1], "tcp6", watched, listen_like(arguments[1], "tcp", watched, 1));

    // The parent stays behind, so that clients can find this network by its process id.
    char network[64];
    snprintf(network, sizeof network, "/proc/%s/ns/net", arguments[1]);
    if (fork()) {
        while (read(STDIN_FILENO, network, 1) > 0) {}
        return 0;
    }
    if (setns(open(network, O_RDONLY), CLONE_NEWNET))
        err(1, "%s", network);
    puts("ready");
    fflush(stdout);
    while (poll(watched, total, -1) > 0 && !watched[0].revents)
        for (int i = 1; i < total; i++)
            if (watched[i].revents)
                take(watched[i].fd);
}
