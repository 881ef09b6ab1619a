// Allocates through malloc, operator new and containers, with known sizes.
#include <cstdlib>
#include <cstring>
#include <vector>

void *kept[40];
void *volatile scratch;

__attribute__((noinline)) void leak(int index) { kept[index] = malloc(50000); }

__attribute__((noinline)) void churn() {
    for (int count = 0; count < 10; count++) {
        scratch = new char[100000];
        delete[] static_cast<char *>(scratch);
    }
}

__attribute__((noinline)) void spike() {
    std::vector<char> buffer(3000000);
    scratch = buffer.data();
    churn();
}

int main() {
    for (int index = 0; index < 40; index++) {
        leak(index);
        if (index == 20) spike(); else churn();
    }
}
