/* Programs to record: workload MODE [ARG...]
 * Each mode prints what its own clocks measured, as lines of "name nanoseconds". */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))
/* Placed after a call, it prevents tail-call optimization. */
#define KEEP_FRAME __asm__ volatile("")
#define CPU CLOCK_THREAD_CPUTIME_ID
#define WALL CLOCK_MONOTONIC
#define MS 1000000L
#define TIMED(clock, name, ...) \
    do { \
        long start_time = read_clock(clock); \
        name(__VA_ARGS__); \
        print_value(#name, read_clock(clock) - start_time); \
    } while (0)

static long read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

static void print_value(const char *name, long value) { dprintf(1, "%s %ld\n", name, value); }

FUNCTION void leaf(clockid_t clock, long ms)
{
    for (long end = read_clock(clock) + ms * MS; read_clock(clock) < end;)
        for (int i = 0; i < 500000; i++)
            __asm__ volatile("" : "+r"(i));
}

FUNCTION void heavy(long ms) { leaf(CPU, ms); KEEP_FRAME; }
FUNCTION void light(long ms) { leaf(CPU, ms); KEEP_FRAME; }
FUNCTION void in_thread(long ms) { leaf(CPU, ms); KEEP_FRAME; }
FUNCTION void in_fork(long ms) { leaf(CPU, ms); KEEP_FRAME; }
FUNCTION void after_exec(long ms) { leaf(CPU, ms); KEEP_FRAME; }
FUNCTION void compute(long ms) { leaf(WALL, ms); KEEP_FRAME; }
FUNCTION void sleep_ms(long ms) { usleep(ms * 1000); KEEP_FRAME; }

/* Its buffer contains stale frames of earlier calls, which look like callers. */
FUNCTION void read_pipe(int descriptor)
{
    char buffer[2048];
    if (read(descriptor, buffer, sizeof buffer) != 1)
        exit(90);
}

FUNCTION void recurse(int depth, long ms)
{
    volatile char padding[200];
    padding[0] = 0;
    depth ? recurse(depth - 1, ms) : leaf(CPU, ms);
    (void)padding[0];
}

FUNCTION void in_kernel(long ms)
{
    static char buffer[1 << 16];
    int random = open("/dev/urandom", O_RDONLY);
    for (long end = read_clock(CPU) + ms * MS; read_clock(CPU) < end;)
        if (read(random, buffer, sizeof buffer) < 0)
            exit(91);
}

static void *named_thread(void *unused)
{
    pthread_setname_np(pthread_self(), "pool (1) io");
    TIMED(CPU, in_thread, 150);
    return unused;
}

static void *sleeping_thread(void *unused) { TIMED(WALL, sleep_ms, 400); return unused; }

static void *exec_thread(void *program)
{
    leaf(CPU, 30);
    execl(program, program, "exec", NULL);
    exit(92);
}

static volatile sig_atomic_t caught;
static void count_signal(int number) { (void)number; caught++; }

int main(int argc, char **argv)
{
    const char *mode = argv[1];
    long amount = argc > 2 ? atol(argv[2]) : 0;
    pthread_t thread;
    if (!strcmp(mode, "split")) {
        for (int round = 0; round < 4; round++) {
            TIMED(CPU, heavy, amount * 3 / 16);
            TIMED(CPU, light, amount / 16);
        }
    } else if (!strcmp(mode, "waits")) {
        int ends[2];
        if (pipe(ends))
            return 93;
        /* The writer is another process, which the test distinguishes by its pid. */
        long start = read_clock(WALL);
        if (!fork()) {
            long end = start + 1000 * MS;
            struct timespec deadline = {end / (1000 * MS), end % (1000 * MS)};
            clock_nanosleep(WALL, TIMER_ABSTIME, &deadline, NULL);
            _exit(write(ends[1], "!", 1) != 1);
        }
        print_value("pid", getpid());
        TIMED(WALL, compute, 200);
        TIMED(WALL, sleep_ms, 300);
        recurse(5, 0);
        TIMED(WALL, read_pipe, ends[0]);
    } else if (!strcmp(mode, "sleepers")) {
        pthread_create(&thread, NULL, sleeping_thread, NULL);
        TIMED(WALL, compute, 400);
        pthread_join(thread, NULL);
    } else if (!strcmp(mode, "descendants")) {
        if (!fork()) {
            TIMED(CPU, in_fork, 150);
            /* From a second thread, which then takes over the process's id. */
            pthread_create(&thread, NULL, exec_thread, argv[2]);
            pause();
        }
        pthread_create(&thread, NULL, named_thread, NULL);
        pthread_join(thread, NULL);
        wait(NULL);
    } else if (!strcmp(mode, "daemon")) {
        int ends[2];
        pid_t daemon;
        if (pipe(ends))
            return 93;
        if (!fork()) {
            if (fork())
                _exit(0);
            setsid();
            TIMED(CPU, in_fork, 300);
            daemon = getpid();
            _exit(write(ends[1], &daemon, sizeof daemon) < 0);
        }
        if (read(ends[0], &daemon, sizeof daemon) < 0)
            return 90;
        /* Poll like a script that stops a service. kill() succeeds on a zombie. */
        for (int attempts = 0; !kill(daemon, 0); usleep(10000))
            if (++attempts > 3000)
                return 95;
    } else if (!strcmp(mode, "exec")) {
        TIMED(CPU, after_exec, 150);
    } else if (!strcmp(mode, "library")) {
        leaf(CPU, 30);
        void (*in_library)(long) = dlsym(dlopen(argv[2], RTLD_NOW), "light");
        TIMED(CPU, in_library, 150);
    } else if (!strcmp(mode, "deep")) {
        recurse(amount, 100);
    } else if (!strcmp(mode, "kernel")) {
        TIMED(CPU, heavy, 200);
        TIMED(CPU, in_kernel, 300);
    } else if (!strcmp(mode, "epoll")) {
        /* Short bursts between waits, so that many stops land just as a wait begins. */
        struct epoll_event event;
        struct timespec timeout = {0, 20000};
        long failures = 0;
        int poller = epoll_create1(0);
        for (long end = read_clock(WALL) + amount * MS; read_clock(WALL) < end;) {
            for (long burst = read_clock(WALL) + 20000; read_clock(WALL) < burst;) {}
            failures += epoll_pwait2(poller, &event, 1, &timeout, NULL) < 0 && errno == EINTR;
        }
        /* Under a tracer even an ignored SIGCHLD would interrupt this one. */
        if (!fork()) {
            usleep(50000);
            _exit(0);
        }
        print_value("interrupted", failures + (epoll_wait(poller, &event, 1, 200) < 0));
    } else if (!strcmp(mode, "signals")) {
        signal(SIGUSR1, count_signal);
        for (long i = 0; i < amount; i++)
            raise(SIGUSR1);
        print_value("caught", caught);
    } else if (!strcmp(mode, "serve")) {
        /* With an argument, handle signals, exit slowly, and add their count to the status. */
        if (amount) {
            signal(SIGINT, count_signal);
            signal(SIGTERM, count_signal);
        }
        heavy(50);
        print_value("pid", getpid());
        for (long end = read_clock(WALL) + 120000 * MS; !caught && read_clock(WALL) < end;)
            heavy(5);
        compute(400);
        light(20);
        return amount + caught;
    } else if (!strcmp(mode, "memory")) {
        char *block = memset(malloc(amount << 20), 1, amount << 20);
        __asm__ volatile("" : : "r"(block) : "memory");
        struct rusage usage;
        heavy(250);
        /* Long enough for several snapshots of the RSS. */
        sleep_ms(600);
        getrusage(RUSAGE_SELF, &usage);
        print_value("user", (usage.ru_utime.tv_sec * MS + usage.ru_utime.tv_usec) * 1000);
        print_value("system", (usage.ru_stime.tv_sec * MS + usage.ru_stime.tv_usec) * 1000);
        print_value("faults", usage.ru_minflt);
    } else {
        return 94;
    }
    return 0;
}
