// Local functions have no linkage name, and std::sort recurses through inlined code.
#include <algorithm>
#include <map>
#include <string>
#include <vector>

static volatile long sink;

static inline __attribute__((always_inline)) void accumulate() {
  for (long i = 0; i < 30000000; i++) sink = sink + i;
}

__attribute__((noinline)) void sort_values(unsigned count) {
  std::vector<unsigned> values(count);
  for (unsigned i = 0; i < count; i++) values[i] = i * 2654435761u;
  std::sort(values.begin(), values.end(), [](unsigned a, unsigned b) { return a > b; });
  sink = values[0];
}

int main() {
  std::map<std::string, int> counts;
  for (int i = 0; i < 200000; i++) counts["a-word-on-the-heap-" + std::to_string(i % 5003)]++;
  sort_values(600000);
  accumulate();
}
