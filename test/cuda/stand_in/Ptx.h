// An interpreter for the PTX that LLVM writes. It runs the very text that a GPU's driver would get.
// Its parts are in the folder `ptx`.

#ifndef DROPFORGE_TEST_CUDA_STAND_IN_PTX_H
#define DROPFORGE_TEST_CUDA_STAND_IN_PTX_H

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace standin {
namespace ptx {
struct Function;
} // namespace ptx

struct Kernel {
  /// Checks a launch's block size, and copies its arguments, each to the start of a new word.
  std::vector<uint64_t> prepareLaunch(void *const *arguments, unsigned threads) const;
  /// Runs the grid. `STAND_IN_ORDER` fixes the order of its blocks, warps and lanes as `ascending`,
  /// `descending` or `shuffled`; otherwise a kernel's launches take turns through the three. A data
  /// race is a violation unless `STAND_IN_RACES` is 0.
  void run(const std::vector<uint64_t> &arguments, unsigned blocks, unsigned threads) const;

  std::shared_ptr<ptx::Function> function;
};

/// A PTX module.
struct Program {
  explicit Program(std::string_view text);

  std::map<std::string, Kernel> kernels;
};

} // namespace standin

#endif
