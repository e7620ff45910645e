// The buffers of a trainer's variables.

#ifndef DROPFORGE_RUNTIME_TRAINING_STATE_H
#define DROPFORGE_RUNTIME_TRAINING_STATE_H

#include "runtime/Execution/Executor.h"

namespace dropforge::runtime {

/// Variables are numbered as the module lists them. Buffers keep the module's order of axes, and
/// `read` and `write` convert from and to ONNX's.
class State {
public:
  /// Copies the initial values out of the module, and points the executor at the copies.
  explicit State(Executor &executor);

  std::span<const DfVariableSpec> getVariables() const {
    return executor.getModule().getVariables();
  }
  size_t find(const char *name) const;
  /// Fails unless the type and the shape, which are those of `source`, are the variable's.
  void requireFit(size_t variable, std::string_view elementType, std::span<const int64_t> shape,
                  DfStatus status, std::string_view source) const;

  /// Whether the parameters have buffers for this role. Each is allocated when it is first needed.
  bool has(DfRole role) const { return blocks[role].has_value(); }
  /// New buffers are filled with zeros.
  void allocate(DfRole role);
  void release(DfRole role) { blocks[role].reset(); }

  /// Where a variable lies among those of its kind, in the buffers of any role.
  struct Extent {
    size_t variable, offset, bytes;
    int64_t readyAt; ///< As in `DfVariableInfo`.
  };
  /// In the order in which a backward pass is done with them.
  std::span<const Extent> getLayout(DfVariableKind kind) const { return layouts[kind]; }
  size_t getBytes(DfVariableKind kind) const;

  /// Sends the next backward pass's gradients to the buffers of `role`, and gives those.
  const Block &receiveGradientsIn(DfRole role);
  void receiveGradientsAt(void *start) { point(DF_PENDING, DF_PARAMETER, start); }
  /// The start of the moving statistics that the last backward pass found.
  void *getPendingStatistics() const { return pendingStatistics.getData(); }
  /// Makes the statistics that the last backward pass found the current ones.
  void keepPendingStatistics();

  /// The bytes need not be aligned.
  void read(DfRole role, size_t variable, void *destination) const;
  void write(DfRole role, size_t variable, const void *source);
  /// Whether it has an infinity or a NaN in a place where it started with none.
  bool hasDiverged(size_t variable) const;

private:
  void layOut();
  /// Tells the module that the variables of one kind lie at `start` for that role.
  void point(DfRole role, DfVariableKind kind, void *start);
  Block place(DfRole role, DfVariableKind kind);
  size_t getBytesOf(size_t variable) const {
    return df_tensor_size(&getVariables()[variable].tensor);
  }
  const char *getInitial(size_t variable) const;
  /// A buffer's bytes on the host. If they live elsewhere, `copy` holds them.
  const char *view(DfRole role, size_t variable, Block &copy) const;

  Executor &executor;
  std::array<std::vector<Extent>, DF_FIXED_STATISTIC + 1> layouts;
  std::array<std::optional<Block>, DF_SETTING> blocks; ///< Of the parameters.
  Block movingStatistics, pendingStatistics, fixedStatistics;
};

} // namespace dropforge::runtime

#endif
