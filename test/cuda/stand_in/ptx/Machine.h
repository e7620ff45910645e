// A decoded kernel, and the state in which it runs.
//
// The interpreter executes an instruction for all active lanes of a warp at once, which spreads the
// cost of dispatch over 32 threads. A kernel still cannot rely on that lockstep, since the race
// detector knows only the orderings that PTX promises.

#ifndef DROPFORGE_TEST_CUDA_STAND_IN_PTX_MACHINE_H
#define DROPFORGE_TEST_CUDA_STAND_IN_PTX_MACHINE_H

#include "test/cuda/stand_in/StandIn.h"
#include "test/cuda/stand_in/ptx/Races.h"

#include <array>
#include <bit>
#include <optional>

namespace standin::ptx {

/// One thread's register. It holds its value in the low bits, and anything in the others.
using Bits = uint64_t;
/// A register of each thread of a warp.
using Lanes = std::array<Bits, 32>;
/// A set of lanes.
using Mask = uint32_t;

constexpr Mask allLanes = ~Mask(0);
/// What an undefined result holds. It is a NaN in every floating-point type.
constexpr Bits garbage = 0xffffffeeffddffcc;

inline void forEachLane(Mask lanes, auto visit) {
  if (lanes == allLanes)
    for (unsigned lane = 0; lane < 32; ++lane)
      visit(lane);
  else
    for (; lanes; lanes &= lanes - 1)
      visit(unsigned(std::countr_zero(lanes)));
}

/// A register, or else a constant.
struct Operand {
  unsigned index = 0;
  const Lanes *constant = nullptr;
};

/// The registers that the interpreter sets when a warp starts. The kernel's own follow them.
enum SpecialRegister : uint8_t { ThreadId, WarpId, BlockId, BlockSize, GridSize, FirstRegister };

enum class Space : uint8_t { Generic, Global, Constant, Shared, Local, Parameter };

/// An array or scalar that the PTX declares.
struct Variable {
  /// Each variable has a window of addresses to itself, so an overrun never lands in another. The
  /// windows lie below all device memory, and serve as generic addresses too.
  static constexpr Bits window = 1 << 24, lastWindow = Bits(1) << 40;
  /// A variable is no better aligned than it says.
  Bits getAddress(size_t index) const { return (index + 1) * window + alignment; }

  std::string name;
  Space space = Space::Global;
  size_t size = 0, alignment = 1;
  /// Where it starts among the arguments, the block's shared memory or the thread's local memory.
  size_t offset = 0;
  std::vector<char> initializer; ///< The bytes of a global or constant variable.
};

struct Warp;
using Action = std::function<void(Warp &)>;

struct Instruction {
  /// A collective waits for the lanes that its operand names. A branch's operand picks the target.
  enum Kind : uint8_t { Plain, Collective, Branch, Barrier, Exit };

  Kind kind = Plain;
  Action action = nullptr;
  std::optional<Operand> operand = std::nullopt, guard = std::nullopt;
  bool negatesGuard = false;
  std::vector<unsigned> targets = {};
  std::string text = {};
};

struct Function {
  std::string name;
  std::vector<Instruction> code;
  std::vector<Variable> parameters;
  /// The offset among the arguments of the first pointer, which is that to the `DfFault`.
  std::optional<size_t> faultOffset;
  /// The variables whose addresses the code uses, in the order of their windows.
  std::vector<Variable> variables;
  std::map<Bits, Lanes> constants;
  size_t registerCount = FirstRegister, argumentBytes = 0, sharedBytes = 0, localBytes = 0;
  unsigned requiredThreads = 0, maxThreads = 1024;
  unsigned launchCount = 0;
};

/// What the threads of a launch share. Its blocks run one after another.
struct Launch {
  const Function &function;
  const std::vector<uint64_t> &arguments;
  /// The order in which the lanes of one instruction store.
  std::vector<unsigned> laneOrder;
  Bits fault = 0; ///< The address of the `DfFault`.
  std::optional<RaceDetector> races = std::nullopt;
  std::vector<char> shared = {}, local = {};
};

struct Warp {
  const Lanes &read(Operand operand) const {
    return operand.constant ? *operand.constant : registers[operand.index];
  }
  /// Sets a register in each active lane to `compute(lane)`.
  void write(Operand operand, auto compute) {
    Lanes &result = registers[operand.index];
    forEachLane(active, [&](unsigned lane) { result[lane] = compute(lane); });
  }
  /// The active lanes in which a predicate is true.
  Mask test(Operand predicate) const {
    const Lanes &values = read(predicate);
    Mask holds = 0;
    for (unsigned lane = 0; lane < 32; ++lane)
      holds |= Mask(values[lane] & 1) << lane;
    return holds & active;
  }

  Launch *launch = nullptr;
  Lanes *registers = nullptr;
  unsigned firstThread = 0; ///< The index in the block of lane 0.
  unsigned position = 0;    ///< The index of the current instruction.
  Mask active = 0;          ///< The lanes that execute it.
  Mask carries = 0;         ///< The condition code that add.cc sets and addc reads.
};

} // namespace standin::ptx

#endif
