// The one copy of a frozen weight that a training module holds, and how each reader gets at it.

#ifndef DROPFORGE_PASSES_TRAINING_FROZEN_STOREDWEIGHT_H
#define DROPFORGE_PASSES_TRAINING_FROZEN_STOREDWEIGHT_H

#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/IR/Packing.h"
#include "dropforge/IR/Target.h"
#include "passes/Training/Frozen/ElementOrder.h"

namespace dropforge {

/// An operand that is a constant, reshaped and transposed.
struct WeightUse {
  ElementsAttr value;
  OpOperand *operand;
  ElementOrder order;

  /// Whether the reader takes the constant's bytes as they are.
  bool isPlain() const {
    return order.isOriginal() && !getPack() && !isSubByteInteger(value.getType());
  }
  /// The `df.pack` that reads it, if that packs one matrix in a way that can be undone.
  PackOp getPack() const;
};

/// Appends the operands through which ops other than reshapes and transposes read `constant`.
void findWeightUses(ConstantOp constant, SmallVectorImpl<WeightUse> &uses);

class StoredWeight {
public:
  /// Stores the weight as the `primary` use reads it, and so packed if that is a `df.pack`.
  explicit StoredWeight(const WeightUse &primary);

  /// Switches to half precision if that changes no element. Returns whether it did.
  bool narrow(const Target &target);

  /// How a use gets the weight.
  enum class Access : uint8_t { Prepacked, Transposed, Other };
  /// Makes `use` read the stored copy.
  Access redirect(const WeightUse &use);
  /// Tells the runtime how to restore the weight's bytes from the stored copy.
  void describe(FrozenOp declaration, bool isFlipped);

private:
  ElementsAttr getAttribute();
  Value createConstant(GraphBuilder &graph) { return graph.create<ConstantOp>(getAttribute()); }
  /// The elements in the stored order and the stored type.
  Value unpack(GraphBuilder &graph);
  bool isTransposeOfMatrix(const WeightUse &use) const;
  /// The result of a gather of rows from a table of sub-byte codes. Null for another gather.
  Value gatherCodes(GraphBuilder &graph, GatherOp gather, const WeightUse &use);

  HostTensor value;
  ElementsAttr attribute; ///< Of `value`, once it is needed.
  ElementOrder order;
  Type elementType; ///< Of the weight as its readers see it.
  // The rest describes the packed matrix. `width` is 0 if there is none.
  int64_t rows = 0, columns = 0, width = 0;
  Packing packing;
};

} // namespace dropforge

#endif
