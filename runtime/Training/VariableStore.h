// The buffers of a module's variables: values, gradients, optimizer moments and pending statistics.
//
// For each role, all variables of one kind share a block, in which each has the same offset
// whatever the role. So pointing the module at another block moves all of them at once.

#ifndef DROPFORGE_RUNTIME_TRAINING_VARIABLESTORE_H
#define DROPFORGE_RUNTIME_TRAINING_VARIABLESTORE_H

#include "runtime/Execution/ModuleInstance.h"

namespace dropforge::runtime {

/// Variables are numbered as the module lists them. Buffers keep the module's order of axes, and
/// `read` and `write` convert from and to ONNX's.
class VariableStore {
public:
  /// Copies the initial values out of the module, and points the instance at the copies.
  explicit VariableStore(ModuleInstance &instance);

  std::span<const DfVariableSpec> getVariables() const {
    return instance.getModule().getVariables();
  }
  /// The index of the variable with that name. Fails if there is none.
  size_t find(const char *name) const;
  /// Fails with `status` unless `elementType` and `shape` are the variable's. `source` says in the
  /// message whose they are.
  void requireFit(size_t variable, std::string_view elementType, std::span<const int64_t> shape,
                  DfStatus status, std::string_view source) const;

  /// Whether the parameters have buffers for this role. Each is allocated when it is first needed.
  bool has(DfRole role) const { return blocks[role].has_value(); }
  /// Gives the parameters zero-filled buffers for `role`, unless they have some.
  void allocate(DfRole role);
  void release(DfRole role) { blocks[role].reset(); }

  /// Where a variable lies among those of its kind, in the buffers of any role.
  struct Extent {
    size_t variable, offset, bytes;
    int64_t readyAt; ///< As in `DfVariableInfo`.
  };
  /// The variables of one kind, in the order in which a backward pass finishes their pending
  /// buffers.
  std::span<const Extent> getLayout(DfVariableKind kind) const { return layouts[kind]; }
  /// The size of a block for all variables of one kind.
  size_t getBytes(DfVariableKind kind) const;

  /// Makes the table "line_owners" of abi.h on the device, and returns its address.
  void *listLineOwners();

  /// Makes the next backward pass write its gradients to the buffers of `role`, and returns those.
  const Block &receiveGradientsIn(DfRole role);
  /// Makes the next backward pass write its gradients to another block with the parameters' layout.
  void receiveGradientsAt(void *start) { setAddresses(DF_PENDING, DF_PARAMETER, start); }
  /// The start of the moving statistics that the last backward pass computed.
  void *getPendingStatistics() const { return pendingStatistics.getData(); }
  /// Makes the pending statistics the current ones, by swapping the two blocks.
  void commitPendingStatistics();

  /// `destination` need not be aligned.
  void read(DfRole role, size_t variable, void *destination) const;
  /// Reads into `buffer`, which it resizes, and returns a view of that.
  std::string_view readInto(DfRole role, size_t variable, std::string &buffer) const;
  /// `source` need not be aligned.
  void write(DfRole role, size_t variable, const void *source);
  /// Whether a variable has an infinity or a NaN in an element that was finite at the start.
  bool hasDiverged(size_t variable) const;
  /// Fails if any variable has diverged, so that such a run never replaces a good file at `path`.
  void requireFinite(const std::string &path) const;

private:
  void layOut();
  /// Tells the module that the variables of one kind lie at `start` for that role.
  void setAddresses(DfRole role, DfVariableKind kind, void *start);
  /// Allocates a block for the variables of one kind, and points the module at it for that role.
  Block allocateFor(DfRole role, DfVariableKind kind);
  size_t getBytesOf(size_t variable) const {
    return df_tensor_size(&getVariables()[variable].tensor);
  }
  const char *getInitial(size_t variable) const;
  /// A buffer's bytes on the host. If they live elsewhere, `copy` holds them.
  const char *view(DfRole role, size_t variable, Block &copy) const;

  ModuleInstance &instance;
  std::array<std::vector<Extent>, DF_FIXED_STATISTIC + 1> layouts;
  std::array<std::optional<Block>, DF_SETTING> blocks; ///< The parameters', by role.
  Block movingStatistics, pendingStatistics, fixedStatistics, lineOwners;
};

} // namespace dropforge::runtime

#endif
