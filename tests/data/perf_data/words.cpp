#include <algorithm>
#include <map>
#include <string>
#include <vector>

int main() {
  std::map<std::string, std::vector<int>> groups;
  for (int i = 0; i < 600000; i++) groups[std::to_string(i * 31 % 5003)].push_back(i * 17 % 1009);
  for (auto& [name, values] : groups) std::sort(values.begin(), values.end());
  return groups.empty();
}
