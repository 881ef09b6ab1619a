// A memory-bound workload. EXTRA_PERCENT adds that percentage of the total work to probe_index.
#include <cstdint>
#include <cstdlib>
#include <vector>

#ifndef EXTRA_PERCENT
#define EXTRA_PERCENT 0
#endif

constexpr uint32_t ENTRY_COUNT = 1 << 18;

struct alignas(64) Entry {
    uint32_t next;
};

// Each load depends on the previous one, and the 16 MiB table exceeds a core's own caches.
[[gnu::always_inline]] inline uint32_t follow_links(const Entry* table, uint32_t index, long count) {
    while (count--) index = table[index].next;
    return index;
}

[[gnu::noipa]] uint32_t walk_list(const Entry* table, uint32_t index, long count) {
    return follow_links(table, index, count);
}

[[gnu::noipa]] uint32_t probe_index(const Entry* table, uint32_t index, long count) {
    return follow_links(table, index, count);
}

int main(int, char** argv) {
    std::vector<Entry> table(ENTRY_COUNT);
    // This linear congruential generator has full period, so the links form one cycle.
    for (uint32_t index = 0; index < ENTRY_COUNT; ++index)
        table[index].next = (index * 1664525 + 1013904223) % ENTRY_COUNT;
    uint32_t index = 0;
    for (int round = std::atoi(argv[1]); round > 0; --round) {
        index = walk_list(table.data(), index, 60 * 2000);
        index = probe_index(table.data(), index, (40 + EXTRA_PERCENT) * 2000);
    }
    return index >= ENTRY_COUNT;
}
