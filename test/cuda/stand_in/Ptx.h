// An interpreter for the PTX that LLVM writes. It runs the very text that a GPU's driver would get.

#ifndef DROPFORGE_TEST_CUDA_STAND_IN_PTX_H
#define DROPFORGE_TEST_CUDA_STAND_IN_PTX_H

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace standin {

/// The state of one simulated GPU thread.
struct Thread {
  std::vector<uint64_t> registers;
  std::vector<char> local;
  size_t next = 0; ///< The program counter.
  /// A thread waits at a shuffle, or at a barrier, until all of its warp do.
  enum State : uint8_t { Running, Waiting, Done } state = Running;
  uint64_t shuffled = 0; ///< The value that it contributes to the current shuffle.
  std::array<Thread *, 32> *warp = nullptr;
  unsigned lane = 0;
  bool carry = false; ///< The condition code that add.cc sets and addc reads.
};

/// A register plus a constant offset. An immediate uses register 0, which always holds zero.
struct Operand {
  uint64_t read(const Thread &thread) const { return thread.registers[index] + offset; }

  size_t index = 0;
  uint64_t offset = 0;
};

/// One parsed instruction, such as `add.rn.f32 %f1, %f2, %f3`. The operands of a list in braces are
/// spliced in among the others.
struct Statement {
  bool has(std::string_view modifier) const;

  std::string opcode;
  std::vector<std::string> modifiers, types;
  std::vector<Operand> operands;
  bool startsWithList = false;
};

/// A decoded instruction.
using Action = std::function<void(Thread &)>;

/// Decodes an instruction that neither branches nor accesses memory. Throws for one that the
/// stand-in lacks.
Action decodeArithmetic(const Statement &statement);

struct Kernel {
  void run(const std::vector<uint64_t> &parameters, unsigned blocks, unsigned threads) const;

  /// The first registers: after the zero register come these, and then the kernel's parameters.
  enum Special : uint8_t { ThreadNumber = 1, BlockNumber, BlockSize, LocalMemory, FirstParameter };
  size_t parameterCount = 0, registerCount = 0, localBytes = 0;
  std::vector<Action> code;
};

/// A PTX module.
struct Program {
  explicit Program(std::string_view text);

  std::map<std::string, Kernel> kernels;
  /// The module's global and constant arrays.
  std::map<std::string, std::vector<char>> tables;
};

} // namespace standin

#endif
