// Saves an ONNX file with a low limit on its size, so that a test of external data needs no 2 GiB.
//
//   write-onnx-test OUTLINE PATH LIMIT VALUE [KEPT_FILE...]
//
// The initializers are `large` and `small`, whose bytes are all VALUE, and `codes`, of 4 bits each.

#include "lib/Support/OnnxFile.h"

#include <fstream>
#include <iostream>

int main(int count, char **pointers) try {
  std::vector<std::string> arguments(pointers + 1, pointers + count);
  std::ifstream file(arguments.at(0), std::ios::binary);
  std::string outline(std::istreambuf_iterator<char>(file), {});
  std::string bytes(4000, char(std::stoi(arguments.at(3))));
  auto take = [&](size_t size) {
    return [&, size] { return std::string_view(bytes).substr(0, size); };
  };
  dropforge::OnnxFile(outline, {{"large", "uint8", {3, 1000}, take(3000)},
                                {"codes", "uint4", {3001}, take(3001)},
                                {"small", "uint8", {5}, take(5)}})
      .save(arguments[1], std::span(arguments).subspan(4), std::stoul(arguments[2]));
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
