/* Spends its time in inlined code, in a clone and in the C library. */
#include <stdio.h>
#include <stdlib.h>

static inline int rank(const void *item) { return *(const int *)item * 31 % 977; }

static int compare(const void *a, const void *b) { return rank(a) - rank(b); }

static __attribute__((noinline)) void fill(int *items, int count) {
  char text[32];
  for (int i = 0; i < count; i++) items[i] = rand() + snprintf(text, sizeof text, "%d", i);
}

int main(void) {
  for (int round = 0; round < 100; round++) {
    int *items = malloc(5000 * sizeof *items);
    fill(items, 5000);
    qsort(items, 5000, sizeof *items, compare);
    free(items);
  }
}
