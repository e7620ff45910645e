// Computing ops at compile time.

#ifndef DROPFORGE_IR_EVALUATE_H
#define DROPFORGE_IR_EVALUATE_H

#include "dropforge/IR/HostTensor.h"

namespace dropforge {

/// The result of a source, elementwise, data-movement or reduce op with a static shape.
/// Returns nothing for other ops, and where the op would fail at run time.
std::optional<HostTensor> evaluate(Operation *op, ArrayRef<HostTensor> operands);

/// The common shape of some tensors, with a 1 for each axis along which all of them repeat.
SmallVector<int64_t> getDistinctShape(ArrayRef<HostTensor> tensors);

/// The value of a `df.constant`, seen through any broadcasts, reshapes and transposes.
std::optional<HostTensor> matchConstant(Value value);

/// The tensor that `value` only repeats or rearranges, which may be `value` itself.
Value getRearrangedValue(Value value);

/// The one value that fills a tensor, whether or not its shape is static.
std::optional<double> matchSplat(Value value);

/// Null unless `value` has one use, and that is by an `Op`.
template <typename Op>
Op getOnlyUser(Value value) {
  return value.hasOneUse() ? dyn_cast<Op>(*value.user_begin()) : nullptr;
}

} // namespace dropforge

#endif
