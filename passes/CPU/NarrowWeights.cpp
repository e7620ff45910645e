// Stores float32 weights in half precision, if that holds each of them exactly.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/Passes/Passes.h"
#include "passes/CPU/FewRows.h"

namespace dropforge {

#define GEN_PASS_DEF_NARROWWEIGHTS
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// About as much of the L3 cache as a core can use. The target's figure may be a whole socket's.
constexpr int64_t cachedBytes = 32 << 20;

// `APFloat` would take many seconds over a model's weights, so these two work on the bits. Each
// gives nothing for a number that its type cannot hold.

std::optional<uint16_t> encodeBfloat16(uint32_t bits) {
  return uint16_t(bits) == 0 ? std::optional(uint16_t(bits >> 16)) : std::nullopt;
}

std::optional<uint16_t> encodeFloat16(uint32_t bits) {
  constexpr uint32_t lostBits = 13, exponentShift = (127 - 15) << 10;
  constexpr float largest = 65504, smallestNormal = 0x1p-14F, smallest = 0x1p-24F;
  float magnitude = std::abs(std::bit_cast<float>(bits)), steps = magnitude / smallest;
  if (!(magnitude <= largest) || bits % (1 << lostBits) != 0 || float(int64_t(steps)) != steps)
    return std::nullopt;
  uint32_t field = magnitude < smallestNormal ? uint32_t(steps)
                                              : ((bits & INT32_MAX) >> lostBits) - exponentShift;
  return uint16_t(bits >> 31 << 15 | field);
}

/// The dense `weights` as `type`, unless `Encode` refuses one of them.
template <auto Encode>
std::optional<HostTensor> convertExactly(const HostTensor &weights, Type type) {
  ArrayRef<uint32_t> wide(reinterpret_cast<const uint32_t *>(weights.getBytes().data()),
                          weights.getElementCount());
  if (!llvm::all_of(wide, [](uint32_t bits) { return Encode(bits).has_value(); }))
    return std::nullopt;
  HostTensor result(type, weights.getShape());
  llvm::transform(wide, reinterpret_cast<uint16_t *>(result.getMutableData()),
                  [](uint32_t bits) { return Encode(bits).value_or(0); });
  return result;
}

class NarrowWeights : public impl::NarrowWeightsBase<NarrowWeights> {
public:
  void runOnOperation() override {
    Target target = getTarget(getOperation());
    SmallVector<OpOperand *> matrices;
    int64_t bytes = 0;
    getOperation().walk([&](Operation *op) {
      if (!streamsWeights(op))
        return;
      bytes += getByteSize(op->getOperand(1)).getConstantTerm();
      if (auto blocks = dyn_cast<BlockMatMulOp>(op))
        matrices.push_back(&blocks.getScaleMutable());
      else if (getElementType(op->getOperand(0)).isF32())
        matrices.push_back(&op->getOpOperand(1));
    });
    // Weights that stay in the cache gain nothing that would pay for widening them.
    if (bytes <= cachedBytes)
      return;

    Narrower narrower{target.hasFeature("f16c") || target.hasFeature("neon")};
    for (OpOperand *matrix : matrices)
      if (Value narrow = narrower.narrow(matrix->get()))
        matrix->set(narrow);
    getOperation().walk([&](GatherOp op) {
      Value table = getRank(op.getInput()) == 2 ? narrower.narrow(op.getInput()) : nullptr;
      if (!table)
        return;
      IRRewriter rewriter(op);
      GraphBuilder graph(rewriter, op.getLoc());
      Value rows = graph.gather(table, op.getIndices(), int64_t(op.getAxis()));
      rewriter.replaceOp(op, graph.cast(rows, rewriter.getF32Type()));
    });
    numNarrowed +=
        llvm::count_if(narrower.copies, [](auto &copy) { return copy.second != nullptr; });
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }

private:
  struct Narrower {
    /// The constant `wide` in half precision, or null if it is none or would change.
    Value narrow(Value wide) {
      auto constant = wide.getDefiningOp<ConstantOp>();
      if (!constant || !getElementType(wide).isF32() || copies.contains(wide))
        return copies.lookup(wide);
      OpBuilder builder(constant);
      HostTensor weights = HostTensor(constant.getValue()).dense();
      std::optional<HostTensor> half =
          convertExactly<encodeBfloat16>(weights, builder.getBF16Type());
      if (!half && widensFloat16)
        half = convertExactly<encodeFloat16>(weights, builder.getF16Type());
      return copies[wide] = half ? GraphBuilder(builder, wide.getLoc()).constant(*half) : nullptr;
    }

    bool widensFloat16; ///< Whether the CPU has an instruction for that.
    DenseMap<Value, Value> copies = DenseMap<Value, Value>();
  };
};

} // namespace
} // namespace dropforge
