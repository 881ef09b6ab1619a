/* A hot loop in an inlined function, which calls an inlined function of a header. */
#include <library.h>

static volatile unsigned long result;

static inline __attribute__((always_inline)) void accumulate(void) {
    for (unsigned long i = 1; i < ITERATIONS; i++) result += scramble(result) % i;
}

#define TEN(statement) statement statement statement statement statement \
    statement statement statement statement statement

int main(void) {
    accumulate();
    TEN(TEN(result++;))
    return 0;
}
