#include "dropforge/IR/Ops/Recurrent.h"
#include "dropforge/Passes/Passes.h"
#include "passes/CUDA/LibraryCalls.h"

namespace dropforge {

#define GEN_PASS_DEF_STACKRECURRENT
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Layers that cuDNN runs in one call, with the same dropout between each and the next.
struct Stack {
  /// Takes in the next layer, if there is one that fits.
  bool grow(bool takesDropout) {
    Value output = layers.back().getOutput();
    std::optional<double> between = 0;
    uint64_t nodeSeed = 0;
    if (auto dropout = getOnlyUser<DropoutOp>(output); dropout && takesDropout) {
      between = dropout.getMask().use_empty() ? matchCudnnRatio(dropout) : std::nullopt;
      output = dropout.getOutput();
      nodeSeed = dropout.getSeed();
    }
    auto next = getOnlyUser<RecurrentOp>(output);
    if (!next || !between || (layers.size() > 1 && between != ratio) || next.getInput() != output ||
        next.getCell() != layers[0].getCell() ||
        next.getRecurrence().getType() != layers[0].getRecurrence().getType() ||
        isStateReadBy(next))
      return false;
    ratio = *between;
    if (nodeSeed != 0)
      seed = mixSeed(seed, nodeSeed);
    layers.push_back(next);
    return true;
  }

  /// The call gives all last states at once, so none may be needed earlier.
  bool isStateReadBy(Operation *time) {
    for (RecurrentOp layer : layers)
      for (Value last : layer.getLast())
        for (Operation *user : last.getUsers())
          if (!time->isBeforeInBlock(time->getBlock()->findAncestorOpInBlock(*user)))
            return true;
    return false;
  }

  void replaceWithCall(int64_t site, bool tf32) {
    RecurrentOp first = layers.front(), top = layers.back();
    CallBuilder call(top, first);
    Shape state = getShape(first.getInitial()[0]);
    call.set("site", {site});
    call.set(stringifyCell(first.getCell()), {1});
    call.set("input", getShape(first.getInput()));
    call.set("stack", {int64_t(layers.size()), state.front(), state.back()});
    if (ratio > 0)
      call.setFloat("ratio", ratio);
    if (seed != 0)
      call.set("own_seed", {int64_t(seed)});
    call.allowTf32(tf32);

    SmallVector<Value> inputs = {first.getInput()};
    for (size_t which : llvm::seq(first.getInitial().size()))
      inputs.push_back(call.graph.concat(
          llvm::map_to_vector(layers, [&](RecurrentOp op) { return op.getInitial()[which]; }), 0));
    SmallVector<Type> types(inputs.size(), inputs.back().getType());
    types.front() = top.getOutput().getType();
    for (RecurrentOp layer : layers)
      inputs.append({layer.getWeights(), layer.getRecurrence(), layer.getBiases()});

    ValueRange results = call.call(Routine::Rnn, inputs, types);
    top.getOutput().replaceAllUsesWith(results.front());
    for (auto [number, layer] : llvm::enumerate(layers))
      for (auto [own, all] : llvm::zip_equal(layer.getLast(), results.drop_front()))
        own.replaceAllUsesWith(
            call.graph.narrow(all, 0, int64_t(number) * state.front(), state.front()));
  }

  SmallVector<RecurrentOp> layers;
  double ratio = 0;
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
      stack.replaceWithCall(int64_t(stacked.size()), tf32);
      stacked.insert_range(stack.layers);
    }
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }
};

} // namespace
} // namespace dropforge
