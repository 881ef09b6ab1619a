/* A small program to profile. Its argument is the number of rounds. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LINES = 20000, WIDTH = 48 };

static char text[LINES][WIDTH];
static long keys[LINES];

unsigned checksum(const char *line, int passes) {
    unsigned sum = 0;
    for (int pass = 0; pass < passes; pass++)
        for (const char *c = line; *c; c++)
            sum = sum * 31 + (unsigned char)*c;
    return sum;
}

long parse_line(const char *line) {
    long value = 0;
    for (int pass = 0; pass < 4; pass++)
        for (const char *c = strchr(line, '=') + 1; *c; c++)
            value = (value * 10 + *c - '0') % 1000003;
    return value + checksum(line, 6) % 7;
}

void parse(void) {
    for (int i = 0; i < LINES; i++)
        keys[i] = parse_line(text[i]);
}

void sort(long *items, int count) {
    if (count < 2)
        return;
    long pivot = items[count / 2];
    int low = 0, high = count - 1;
    while (low <= high) {
        while (items[low] < pivot) low++;
        while (items[high] > pivot) high--;
        if (low <= high) {
            long swapped = items[low];
            items[low++] = items[high];
            items[high--] = swapped;
        }
    }
    sort(items, high + 1);
    sort(items + low, count - low);
}

unsigned render(int round) {
    unsigned sum = 0;
    for (int i = 0; i < LINES; i++) {
        snprintf(text[i], WIDTH, "item-%d-of-round-%d=%ld", i, round, keys[i] * 7919 + i);
        sum += checksum(text[i], 2);
        for (int column = 0; column < 4 * WIDTH; column++)
            sum += text[i][column % WIDTH] == '-';
    }
    return sum;
}

int main(int argc, char **argv) {
    int rounds = argc > 1 ? atoi(argv[1]) : 30;
    unsigned sum = 0;
    for (int round = 0; round < rounds; round++) {
        sum += render(round);
        parse();
        sort(keys, LINES);
    }
    printf("%u\n", sum);
    return 0;
}
