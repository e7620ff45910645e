// Matches a caller's inputs to an entry point's signature, and reads the symbolic sizes off them.

#ifndef DROPFORGE_RUNTIME_EXECUTION_ARGUMENTS_H
#define DROPFORGE_RUNTIME_EXECUTION_ARGUMENTS_H

#include "runtime/Execution/StateStore.h"

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace dropforge::runtime {

/// The bytes of a tensor whose sizes are not negative, unless that overflows.
std::optional<size_t> findByteSize(const DfTensor &tensor);

/// Fails unless a caller's `tensor` has data, and the type and the static sizes of `info`. The
/// message calls it by its `role`, such as "input". With a `state`, `info` has that one's stored
/// layout, and `tensor` has ONNX's.
void checkTensor(const DfTensor &tensor, const DfTensorInfo &info, const char *role,
                 const DfStateInfo *state = nullptr);

class Arguments {
public:
  Arguments(const DfDescriptor &descriptor, const DfEntryPoint &entry);

  /// Checks names, types and shapes, and finds the symbols' values. The `state` follows the `given`
  /// inputs. Returns false if two axes give one symbol different values.
  [[nodiscard]] bool bind(Tensors given, StateStore &state);

  /// In the order of the inputs. Null where an input has its default.
  std::span<const Tensor *const> getTensors() const { return tensors; }
  /// The value of each of the module's symbols. A run writes the data-dependent ones here.
  std::span<int64_t> getSymbols() { return symbols; }
  /// Such as " (batch = 1, seq = 600)". Empty if there are no symbols.
  std::string describeSymbols() const;
  /// Why `bind` returned false. Empty if it did not.
  std::string describeConflict() const;
  /// The input and the axis that made `bind` return false.
  std::optional<std::pair<size_t, size_t>> getConflict() const { return conflict; }

private:
  size_t findInput(const char *name) const;
  void bindSymbols(size_t index);

  const DfDescriptor &descriptor;
  const DfEntryPoint &entry;
  /// How many of the entry point's inputs come from the caller.
  size_t inputCount;
  std::vector<const Tensor *> tensors;
  std::vector<int64_t> symbols;
  std::vector<const char *> symbolSources; ///< For each symbol, the input that gave its value.
  std::optional<std::pair<size_t, size_t>> conflict;
};

} // namespace dropforge::runtime

#endif
