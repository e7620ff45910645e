// Where a module keeps its weights, and how it numbers its training state. Host code and the
// descriptor must agree on both, so both get them from these classes.

#ifndef DROPFORGE_CODEGEN_LAYOUT_H
#define DROPFORGE_CODEGEN_LAYOUT_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/HostTensor.h"
#include "dropforge/abi.h"
#include "llvm/ADT/MapVector.h"

namespace dropforge {

/// The offset of each constant in the module's weights. Constants with equal bytes are stored once,
/// even if several functions have each folded their own copy.
class WeightLayout {
public:
  WeightLayout() = default;
  explicit WeightLayout(ModuleOp module) { add(module); }

  /// Stores each constant of `module` that has no offset yet.
  void add(ModuleOp module);
  /// Stores `value` unless it has an offset, and returns that.
  int64_t add(ElementsAttr value);
  /// Gives `value` a place among the weights that the loader makes, and fills it into `plan`.
  void addRepacked(ElementsAttr value, DfRepack plan);
  /// The stored weights alone, from which the layout for a module's next CPU starts.
  WeightLayout withoutRepacks() const;

  /// Whether a constant with the bytes of `value` is stored or repacked.
  bool contains(ElementsAttr value) const { return findOffset(value).has_value(); }
  /// The offset of a constant in bytes, or -1 for a null attribute. That of a repacked one has the
  /// bit `DF_REPACKED`.
  int64_t getOffset(Attribute value) const;

  SmallVector<ElementsAttr> distinct; ///< The constants to store, by ascending offset.
  int64_t bytes = 0;                  ///< Their total size.
  std::vector<DfRepack> repacks;
  int64_t repackedBytes = 0;

private:
  std::optional<int64_t> findOffset(ElementsAttr value) const;

  DenseMap<Attribute, int64_t> offsets;
  /// The offsets of the repacked constants, by the address of their bytes.
  DenseMap<const char *, int64_t> repacked;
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
