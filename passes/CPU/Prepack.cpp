// Prepacking: constant folding that includes `df.pack`, so that a module holds its weights in the
// layout that the GEMM reads.
//
// A weight that can change must not be prepacked, since an update would miss the packed copy. That
// needs no check here: a trained weight is a `df.read`, and an input with a default is an argument,
// so neither is a constant. A frozen weight is a constant, and is prepacked as in inference.

#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Passes.h"
#include "passes/Remarks.h"
#include "passes/Simplify/ConstantFolder.h"

namespace dropforge {

#define GEN_PASS_DEF_PREPACK
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Says where the operand of `pack` comes from, which is why it has not been folded.
std::string explainSource(PackOp pack) {
  Value source = pack.getInput();
  while (isa_and_nonnull<BroadcastOp, CastOp, RebindOp, ReshapeOp, SliceOp, TransposeOp>(
      source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);

  if (auto read = source.getDefiningOp<ReadOp>())
    return "training changes " + quote(read.getState().getName());
  if (source.getDefiningOp<ConstantOp>())
    return "it repeats a smaller constant, to a size that is symbolic or too large to store";
  if (Operation *producer = source.getDefiningOp())
    return describeNode(producer) + " computes it at run time";

  auto function = dyn_cast<func::FuncOp>(source.getParentBlock()->getParentOp());
  if (!function)
    return "it differs from one iteration of the loop to the next";
  unsigned position = cast<BlockArgument>(source).getArgNumber();
  auto name = function.getArgAttrOfType<StringAttr>(position, nameAttrName);
  std::string input = name ? quote(name) : "it";
  if (function.getArgAttr(position, defaultAttrName))
    return input + " is both an initializer and an input of the model, so a run may replace it";
  return input + " is an input of the model";
}

int64_t countPacks(func::FuncOp function) {
  int64_t count = 0;
  function.walk([&](PackOp) { ++count; });
  return count;
}

struct Prepack : impl::PrepackBase<Prepack> {
  void runOnOperation() override {
    int64_t before = countPacks(getOperation());
    foldConstants(getOperation(), {.prepack = true});
    int64_t left = countPacks(getOperation());
    numPrepacked += before - left;
    numLeft += left;
    getOperation().walk([](PackOp pack) {
      remark(pack, [&] {
        return formatv("the operand {0} is not prepacked, but packed in each run: {1}",
                       describeTensor(pack.getInput()), explainSource(pack))
            .str();
      });
    });
  }
};

} // namespace
} // namespace dropforge
