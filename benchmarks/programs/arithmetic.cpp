// An arithmetic workload. EXTRA_PERCENT adds that percentage of the total work to mix_bits.
#include <cstdint>
#include <cstdlib>

#ifndef EXTRA_PERCENT
#define EXTRA_PERCENT 0
#endif

// All three functions run this loop, so their costs are proportional to their iteration counts.
[[gnu::always_inline]] inline uint64_t iterate_hash(uint64_t state, long iteration_count) {
    for (long index = 0; index < iteration_count; ++index)
        state = (state ^ state >> 29) * 0xbf58476d1ce4e5b9;
    return state;
}

[[gnu::noipa]] uint64_t hash_keys(uint64_t state, long count) { return iterate_hash(state, count); }
[[gnu::noipa]] uint64_t mix_bits(uint64_t state, long count) { return iterate_hash(state, count); }
[[gnu::noipa]] uint64_t fold_sum(uint64_t state, long count) { return iterate_hash(state, count); }

int main(int, char** argv) {
    uint64_t state = 1;
    for (int round = std::atoi(argv[1]); round > 0; --round) {
        state = hash_keys(state, 45 * 100000);
        state = mix_bits(state, (30 + EXTRA_PERCENT) * 100000);
        state = fold_sum(state, 25 * 100000);
    }
    return state == 0;
}
