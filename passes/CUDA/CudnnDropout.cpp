#include "passes/CUDA/CudnnDropout.h"

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Attention.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "llvm/ADT/TypeSwitch.h"

namespace dropforge {

/// Whether `value` becomes the factors of an attention, whose kernel computes them itself.
static bool isAttentionFactors(Value value) {
  return llvm::any_of(value.getUsers(), [&](Operation *reader) {
    if (auto attention = dyn_cast<AttentionOp>(reader))
      return attention.getFactors() == value;
    return isa<ReshapeOp, TransposeOp, CastOp, SelectOp, BinaryOp>(reader) &&
           isAttentionFactors(reader->getResult(0));
  });
}

bool callCudnnDropout(ArrayRef<DropoutOp> site) {
  DropoutOp first = site.front();
  std::optional<double> ratio = matchCudnnRatio(first);
  auto suitsCudnn = [&](DropoutOp op) {
    return matchCudnnRatio(op) == ratio && op->getBlock() == first->getBlock() &&
           op.getInput().getType() == first.getInput().getType();
  };
  bool isInAttention = matchSplat(first.getInput()) && isAttentionFactors(first.getOutput());
  if (!ratio || isInAttention || !llvm::all_of(site, suitsCudnn))
    return false;

  Value reserve;
  for (DropoutOp op : site) {
    OpBuilder builder(op);
    GraphBuilder graph(builder, op.getLoc());
    Value input = op.getInput();
    auto applyMask = [&](Value x) -> Value {
      return CudnnDropoutGradientOp::create(builder, op.getLoc(), x.getType(), x, reserve,
                                            APFloat(*ratio), /*places=*/nullptr);
    };
    if (reserve) {
      op.getOutput().replaceAllUsesWith(applyMask(input));
    } else {
      uint32_t nodeSeed = op.getSeed() != 0 ? mixSeed(op.getSite(), op.getSeed()) : 0;
      auto call = CudnnDropoutOp::create(builder, op.getLoc(), input.getType(),
                                         getReserveType(input), input, APFloat(*ratio), nodeSeed,
                                         /*seed=*/0, /*places=*/nullptr);
      op.getOutput().replaceAllUsesWith(call.getOutput());
      reserve = call.getReserve();
    }
    // The order of the reserve's bits is not documented, so the mask is read by applying it to
    // a tensor of ones.
    if (!op.getMask().use_empty())
      op.getMask().replaceAllUsesWith(
          graph.compare(Predicate::Ne, applyMask(graph.splat(1, input)), 0));
  }
  return true;
}

void combineSeeds(func::FuncOp function) {
  auto forEachDraw = [&](auto visit) {
    for (Operation &op : function.getOps())
      TypeSwitch<Operation *>(&op).Case<CudnnDropoutOp, CudnnRnnOp, CudnnRnnGradientOp>(
          [&](auto call) {
            if (call.getRatioAttr())
              visit(call);
          });
  };
  uint32_t digest = 0;
  forEachDraw([&](auto call) {
    if (call.getNodeSeed() != 0)
      digest = mixSeed(digest, call.getNodeSeed());
  });
  forEachDraw([&](auto call) { call.setSeed(digest); });
}

} // namespace dropforge
