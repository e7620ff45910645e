// The step of a pass that replaces some ops with other forms of the same result.

#ifndef DROPFORGE_PASSES_TRYREPLACE_H
#define DROPFORGE_PASSES_TRYREPLACE_H

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/PassStatistics.h"

namespace dropforge {

/// If `op` is an `Op` for which `build` does not return null, replaces it, counts it, and returns
/// true.
template <typename Op>
bool tryReplace(Operation *op, Value (*build)(Op, GraphBuilder &), PassStatistic &counter) {
  auto own = dyn_cast<Op>(op);
  if (!own)
    return false;
  IRRewriter rewriter(op);
  GraphBuilder graph(rewriter, op->getLoc());
  Value replacement = build(own, graph);
  if (!replacement)
    return false;
  rewriter.replaceOp(op, replacement);
  ++counter;
  return true;
}

} // namespace dropforge

#endif
