/* Has phases of waits that are shorter than a poll interval, and prints their nanoseconds. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

static int requests[2], replies[2];

static long read_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

NOINLINE long sleep_briefly(void) {
    long start = read_clock();
    usleep(100);
    return read_clock() - start;
}

NOINLINE long sleep_longer(void) {
    long start = read_clock();
    usleep(3000);
    return read_clock() - start;
}

NOINLINE void *echo_requests(void *unused) {
    char byte;
    while (read(requests[0], &byte, 1) == 1) write(replies[1], &byte, 1);
    return unused;
}

NOINLINE long exchange_messages(long count) {
    long start = read_clock();
    char byte = 0;
    for (long i = 0; i < count; i++) {
        write(requests[1], &byte, 1);
        read(replies[0], &byte, 1);
    }
    return read_clock() - start;
}

NOINLINE void *replace_program(void *unused) {
    usleep(50000);
    execlp("sleep", "sleep", "0.5", NULL);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (strcmp(argv[1], "alternate") == 0) {
        long brief_time = 0, longer_time = 0;
        for (int i = 0; i < 200; i++) {
            for (int j = 0; j < 4; j++) brief_time += sleep_briefly();
            longer_time += sleep_longer();
        }
        printf("sleep_briefly %ld\nsleep_longer %ld\n", brief_time, longer_time);
    } else if (strcmp(argv[1], "exchange") == 0) {
        pipe(requests);
        pipe(replies);
        pthread_create(&thread, NULL, echo_requests, NULL);
        printf("exchange_messages %ld\n", exchange_messages(atol(argv[2])));
    } else {
        pthread_create(&thread, NULL, replace_program, NULL);
        pause();
    }
    return 0;
}
