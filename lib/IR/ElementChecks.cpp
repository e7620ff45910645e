#include "dropforge/IR/ElementChecks.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Random.h"

namespace dropforge {

std::optional<std::string> getElementCheck(Operation *op) {
  if (auto gather = dyn_cast<GatherOp>(op); gather && !gather.getInBounds()) {
    Shape shape = getShape(gather.getInput());
    ArrayRef<Dim> sizes = ArrayRef(shape).slice(gather.getAxis(), gather.getIndices().size());
    return sizes.size() == 1 ? "index {} is outside an axis of size " + sizes[0].str()
                             : "index {} is outside axes of sizes " + toString(sizes);
  }
  if (auto binary = dyn_cast<BinaryOp>(op);
      binary && binary.getKind() == BinaryKind::Div && isInteger(binary.getType()))
    return "an integer division by zero";
  if (auto check = dyn_cast<CheckOp>(op))
    return check.getMessage().str();
  if (auto dropout = dyn_cast<DropoutOp>(op); dropout && !matchSplat(dropout.getRatio()))
    return "the ratio must be in [0, 1), but is {f}";
  return std::nullopt;
}

} // namespace dropforge
