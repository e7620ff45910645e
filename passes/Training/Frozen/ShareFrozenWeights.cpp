// Stores each frozen weight once, for the forward pass, the backward pass and the export.

#include "dropforge/Passes/Training.h"
#include "passes/CPU/ExactHalves.h"
#include "passes/FrozenWeights.h"
#include "passes/Training/Frozen/StoredWeight.h"
#include "llvm/ADT/MapVector.h"

namespace dropforge {

#define GEN_PASS_DEF_SHAREFROZENWEIGHTS
#include "dropforge/Passes/Training.h.inc"

namespace {

/// All that the module does with one string of bytes. Equal bytes are what connects the constants
/// of several functions with each other and with their declaration, since the importer may have
/// given them another shape, or split them into narrower codes.
struct Weight {
  HostTensor bytes;
  SmallVector<WeightUse, 2> uses;
  /// Each with whether the uses have its codes with inverted top bits.
  SmallVector<std::pair<FrozenOp, bool>, 1> declarations;
};

StringRef getKey(const HostTensor &bytes) {
  return {bytes.getBytes().data(), bytes.getBytes().size()};
}

/// The use whose layout the weight gets: the first GEMM's, or else the first one's.
const WeightUse &choosePrimary(const Weight &weight) {
  const auto *packed = llvm::find_if(weight.uses, std::mem_fn(&WeightUse::getPack));
  return packed == weight.uses.end() ? weight.uses.front() : *packed;
}

/// A `df.block_matmul` takes signed codes of under 8 bits with their top bits inverted.
HostTensor flipCodes(const HostTensor &codes) {
  HostTensor result(codes.getElementType(), codes.getShape());
  int topBit = 1 << (codes.getElementType().getIntOrFloatBitWidth() - 1);
  llvm::transform(codes.dense().getBytes(), result.getMutableData(),
                  [&](char code) { return code ^ topBit; });
  return result;
}

class ShareFrozenWeights : public impl::ShareFrozenWeightsBase<ShareFrozenWeights> {
public:
  void runOnOperation() override {
    if (!findTraining(getOperation()))
      return;
    Weights weights = findWeights();
    int64_t totalBytes = 0;
    for (StringRef bytes : weights.keys())
      totalBytes += int64_t(bytes.size());
    for (const Weight &weight : llvm::make_second_range(weights))
      share(weight, /*mayNarrow=*/totalBytes > cachedWeightBytes);
    for (auto function : getOperation().getOps<func::FuncOp>())
      llvm::for_each(function.getBody(), eraseDeadOps);
  }

private:
  using Weights = llvm::MapVector<StringRef, Weight>;

  Weights findWeights() {
    Weights weights;
    getOperation().walk([&](ConstantOp constant) {
      if (!isLarge(constant))
        return;
      HostTensor bytes = packBits(HostTensor(constant.getValue()));
      findWeightUses(constant,
                     weights.try_emplace(getKey(bytes), Weight{bytes, {}, {}}).first->second.uses);
    });
    for (FrozenOp declaration : getOperation().getOps<FrozenOp>()) {
      if (declaration.getOriginal())
        continue;
      HostTensor value(declaration.getValue());
      auto *found = weights.find(getKey(packBits(value)));
      bool isFlipped = found == weights.end() && isSubByteInteger(value.getElementType());
      if (isFlipped)
        found = weights.find(getKey(packBits(flipCodes(value))));
      if (found != weights.end())
        found->second.declarations.emplace_back(declaration, isFlipped);
    }
    return weights;
  }

  void share(const Weight &weight, bool mayNarrow) {
    if (weight.uses.empty() || choosePrimary(weight).isPlain())
      return;
    const WeightUse &primary = choosePrimary(weight);
    StoredWeight stored(primary);
    if (mayNarrow)
      numNarrowed += stored.narrow(getTarget(getOperation()));
    for (const WeightUse &use : weight.uses) {
      if (use.value.getElementType() != primary.value.getElementType() ||
          use.value.size() != primary.value.size())
        continue;
      StoredWeight::Access access = stored.redirect(use);
      numPrepacked += access == StoredWeight::Access::Prepacked;
      numTransposed += access == StoredWeight::Access::Transposed;
    }
    for (auto [declaration, isFlipped] : weight.declarations)
      stored.describe(declaration, isFlipped);
  }
};

} // namespace
} // namespace dropforge
