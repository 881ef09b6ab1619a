// Makes ten million allocations of varied sizes and lifetimes from about 4,000 stacks.
#include <cstdlib>
#include <random>

static void *blocks[1 << 16];
static std::minstd_rand generator;

template <int Depth> __attribute__((noinline)) void *allocate(unsigned path, size_t size) {
    void *volatile block;
    if constexpr (Depth == 0) {
        block = malloc(size);
    } else if (path & 1) {
        block = allocate<Depth - 1>(path >> 1, size);
    } else {
        block = allocate<Depth - 1>(path >> 1, size + 8);
    }
    return block;
}

int main() {
    for (int count = 0; count < 10'000'000; count++) {
        void *&slot = blocks[generator() % 4 ? generator() % (1 << 16) : 0];
        free(slot);
        slot = allocate<12>(generator(), 16 << generator() % 8);
    }
}
