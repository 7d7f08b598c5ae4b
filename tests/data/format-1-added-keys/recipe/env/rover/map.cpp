#include <fstream>
#include <iterator>
#include <stdexcept>
#include <vector>

std::vector<float> read_map(const char *path) {
    std::ifstream file(path);
    if (!file) throw std::runtime_error("there is no such map");
    return {std::istream_iterator<float>(file), {}};
}
