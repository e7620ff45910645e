// Replaces each chain of `df.recurrent`s, with the dropouts between them, by one `df.cudnn_rnn`.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Ops/Recurrent.h"
#include "dropforge/Passes/Passes.h"
#include "passes/CUDA/CudnnDropout.h"

namespace dropforge {

#define GEN_PASS_DEF_STACKRECURRENT
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Layers that cuDNN runs in one call, with the same dropout between each and the next.
struct Stack {
  /// Appends the layer that reads the stack's output, if there is one and it fits. With
  /// `mayTakeDropout`, a dropout may lie between them.
  bool grow(bool mayTakeDropout) {
    Value output = layers.back().getOutput();
    // Nothing if the dropout before the next layer is one that cuDNN cannot draw.
    std::optional<double> nextRatio = 0;
    uint64_t nodeSeed = 0;
    if (auto dropout = getOnlyUser<DropoutOp>(output); dropout && mayTakeDropout) {
      nextRatio = dropout.getMask().use_empty() ? matchCudnnRatio(dropout) : std::nullopt;
      output = dropout.getOutput();
      nodeSeed = dropout.getSeed();
    }
    auto next = getOnlyUser<RecurrentOp>(output);
    if (!next || !nextRatio || (layers.size() > 1 && nextRatio != ratio) ||
        next.getInput() != output || next.getCell() != layers[0].getCell() ||
        next.getRecurrence().getType() != layers[0].getRecurrence().getType() ||
        isStateNeededBy(next))
      return false;
    ratio = *nextRatio;
    if (nodeSeed != 0)
      seed = mixSeed(seed, nodeSeed);
    layers.push_back(next);
    return true;
  }

  /// Whether `op`, or an op before it, reads the last state of one of the layers. The call takes
  /// the place of the top layer, and gives all last states only there.
  bool isStateNeededBy(Operation *op) {
    for (RecurrentOp layer : layers)
      for (Value last : layer.getLast())
        for (Operation *user : last.getUsers())
          if (!op->isBeforeInBlock(op->getBlock()->findAncestorOpInBlock(*user)))
            return true;
    return false;
  }

  void replaceWithCall(int64_t site, bool allowTf32) {
    RecurrentOp bottom = layers.front(), top = layers.back();
    OpBuilder builder(top);
    GraphBuilder graph(builder, bottom.getLoc());
    SmallVector<Value> initial, weights;
    for (size_t state : llvm::seq(bottom.getInitial().size()))
      initial.push_back(graph.concat(
          llvm::map_to_vector(layers, [&](RecurrentOp op) { return op.getInitial()[state]; }), 0));
    for (RecurrentOp layer : layers)
      weights.append({layer.getWeights(), layer.getRecurrence(), layer.getBiases()});
    auto call = CudnnRnnOp::create(
        builder, bottom.getLoc(), top.getOutput().getType(), ValueRange(initial).getTypes(),
        bottom.getInput(), initial, weights, bottom.getCell(), site,
        ratio > 0 ? builder.getF64FloatAttr(ratio) : nullptr,
        allowTf32 && getElementType(bottom.getInput()).isF32(), /*node_seed=*/seed, /*seed=*/0,
        /*keeps_reserve=*/false, /*places=*/nullptr);

    top.getOutput().replaceAllUsesWith(call.getOutput());
    Dim directions = getShape(bottom.getRecurrence()).front();
    for (auto [number, layer] : llvm::enumerate(layers))
      for (auto [own, all] : llvm::zip_equal(layer.getLast(), call.getLast()))
        own.replaceAllUsesWith(graph.narrow(all, 0, int64_t(number) * directions, directions));
  }

  SmallVector<RecurrentOp> layers;
  double ratio = 0;  ///< Of the dropouts between the layers, or 0 if there are none.
  uint32_t seed = 0; ///< A digest of the ONNX seeds of those dropouts.
};

struct StackRecurrent : impl::StackRecurrentBase<StackRecurrent> {
  using Base::Base;

  void runOnOperation() override {
    DenseSet<Operation *> stacked;
    for (RecurrentOp layer : getOperation().getOps<RecurrentOp>()) {
      if (stacked.contains(layer))
        continue;
      Stack stack = {{layer}};
      while (stack.grow(cudnnDropout))
        ;
      stack.replaceWithCall(/*site=*/int64_t(stacked.size()), tf32);
      stacked.insert_range(stack.layers);
      ++numStacks;
      numLayers += stack.layers.size();
      numDropouts += stack.ratio > 0 ? stack.layers.size() - 1 : 0;
    }
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }
};

} // namespace
} // namespace dropforge
