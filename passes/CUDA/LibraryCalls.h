// What the passes that call a GPU's libraries share.

#ifndef DROPFORGE_PASSES_CUDA_LIBRARYCALLS_H
#define DROPFORGE_PASSES_CUDA_LIBRARYCALLS_H

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Ops/Random.h"
#include "llvm/ADT/StableHashing.h"

namespace dropforge {

/// Builds one `df.library_call`, before an op.
class CallBuilder {
public:
  CallBuilder(Operation *before, Operation *replaced)
      : builder(before), graph(builder, replaced->getLoc()),
        elementType(getElementType(replaced->getResult(0))) {
    set("type", {getOnnxNumber(elementType)});
  }

  void set(StringRef name, ArrayRef<Dim> values) {
    parameters.set(name, builder.getAttr<DimsAttr>(values));
  }
  void setFloat(StringRef name, double value) {
    parameters.set(name, builder.getF64FloatAttr(value));
  }

  /// Only a call on float32 takes the option.
  void allowTf32(bool isAllowed) {
    if (isAllowed && elementType.isF32())
      set("tf32", {1});
  }

  ValueRange call(Routine routine, ValueRange inputs, TypeRange results) {
    return LibraryCallOp::create(builder, graph.location, results, routine, inputs,
                                 parameters.getDictionary(builder.getContext()), nullptr)
        .getResults();
  }

  OpBuilder builder;
  GraphBuilder graph;

private:
  Type elementType;
  NamedAttrList parameters;
};

/// The ratio of a dropout that cuDNN can draw.
inline std::optional<double> matchCudnnRatio(DropoutOp op) {
  // A backward pass repeats the draws of a loop, which cuDNN cannot.
  if (!isa<func::FuncOp>(op->getParentOp()) || !op.getAxes().empty() || op.getCudnnOff() ||
      getElementType(op.getInput()).isBF16())
    return std::nullopt;
  std::optional<double> ratio = matchSplat(op.getRatio());
  // cuDNN takes a float, and a rounded ratio would scale the kept elements wrongly.
  return ratio && float(*ratio) == *ratio && *ratio > 0 && *ratio < 1 ? ratio : std::nullopt;
}

/// Folds `value` into a digest of 32 bits, which is small enough for a call's parameter.
inline uint32_t mixSeed(uint32_t digest, uint64_t value) {
  return uint32_t(llvm::stable_hash_combine(digest, value));
}

} // namespace dropforge

#endif
