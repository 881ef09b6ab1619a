/* Four functions of known CPU time. PARSE sets the first; OLD picks which last one exists. */
#include <time.h>

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

/* By the clock, since a machine's speed differs from one run to the next. */
#define LOOP(name, milliseconds)                                         \
    __attribute__((noipa)) void name(void) {                             \
        for (long end = now() + (milliseconds) * 1000000L; now() < end;) \
            for (int i = 0; i < 200000; i++)                             \
                __asm__ volatile("" : "+r"(i));                          \
    }

LOOP(parse, PARSE)
LOOP(render, 40)
LOOP(checksum, 15)
#ifdef OLD
LOOP(old_log, 5)
#define log_step old_log
#else
LOOP(new_log, 5)
#define log_step new_log
#endif

int main(void) {
    for (int step = 0; step < 5; step++) {
        parse();
        render();
        checksum();
        log_step();
    }
    return 0;
}
