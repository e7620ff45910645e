// Where a module keeps its weights, and how it numbers its training state. Host code and the
// descriptor must agree on both, so each computes them with these classes from the same IR.

#ifndef DROPFORGE_CODEGEN_LAYOUT_H
#define DROPFORGE_CODEGEN_LAYOUT_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/HostTensor.h"
#include "llvm/ADT/MapVector.h"

namespace dropforge {

/// The offset of each constant in the module's weights. Constants with equal bytes are stored once,
/// even if several functions have each folded their own copy.
class WeightLayout {
public:
  explicit WeightLayout(ModuleOp module);

  /// The offset of a constant in bytes, or -1 for a null attribute.
  int64_t getOffset(Attribute value) const { return value ? offsets.at(value) : -1; }

  SmallVector<ElementsAttr> distinct; ///< The constants to store, by ascending offset.
  int64_t bytes = 0;                  ///< The total size.

private:
  void add(ElementsAttr value);

  DenseMap<Attribute, int64_t> offsets;
  /// The stored constants, by their first bytes, so that finding a duplicate hashes no whole
  /// tensor.
  DenseMap<StringRef, SmallVector<DenseResourceElementsAttr, 1>> byFirstBytes;
};

/// The indices of the training variables and settings, into `DfRunContext.state` and
/// `DfTrainingInfo`.
struct StateLayout {
  explicit StateLayout(ModuleOp module);

  int64_t getIndex(StateAttr state) const {
    if (state.getRole() != Role::Setting)
      return variables.lookup(state.getName());
    return lists.lookup_or(state.getName(), settings.lookup(state.getName()));
  }

  /// The block of all parameters, whose name is empty, comes after the variables.
  llvm::MapVector<StringAttr, int64_t> variables;
  llvm::MapVector<StringAttr, int64_t> settings;
  /// The first setting of each list that has one for each parameter.
  DenseMap<StringAttr, int64_t> lists;
};

} // namespace dropforge

#endif
