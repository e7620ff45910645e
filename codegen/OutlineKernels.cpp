// `--df-outline-kernels`: turns each `df.fused` into a `df.launch` of a function, which equal
// groups share.

#include "codegen/KernelInfo.h"
#include "dropforge/Codegen/Passes.h"
#include "dropforge/IR/ElementChecks.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Sources.h"
#include "llvm/ADT/SetVector.h"

namespace dropforge {

#define GEN_PASS_DEF_OUTLINEKERNELS
#include "dropforge/Codegen/Passes.h.inc"

namespace {

/// A hash that is equal for bodies that are `isEquivalent`. It ignores which values the ops use.
size_t hashBody(Block &body) {
  llvm::hash_code hash = llvm::hash_combine_range(body.getArgumentTypes());
  for (Operation &op : body)
    hash = llvm::hash_combine(hash, mlir::OperationEquivalence::computeHash(
                                        &op, mlir::OperationEquivalence::ignoreHashValue,
                                        mlir::OperationEquivalence::ignoreHashValue,
                                        mlir::OperationEquivalence::IgnoreLocations));
  return hash;
}

bool isEquivalent(Region &lhs, Region &rhs) {
  return mlir::OperationEquivalence::isRegionEquivalentTo(
      &lhs, &rhs, mlir::OperationEquivalence::IgnoreLocations);
}

/// Names a kernel after what it computes, as in `matmul_add_relu`.
std::string nameKernel(Block &body) {
  constexpr size_t maxWords = 4;
  llvm::SmallSetVector<StringRef, 8> words;
  if (Operation *leadingOp = findLeadingOp(body))
    words.insert(leadingOp->getName().stripDialect());
  for (Operation &op : body.without_terminator()) {
    if (auto unary = dyn_cast<UnaryOp>(op))
      words.insert(stringifyUnaryKind(unary.getKind()));
    else if (auto binary = dyn_cast<BinaryOp>(op))
      words.insert(stringifyBinaryKind(binary.getKind()));
    else if (!isa<ConstantOp, BroadcastOp>(op) && !isView(&op))
      words.insert(op.getName().stripDialect());
  }
  return words.empty() ? "copy" : llvm::join(words.getArrayRef().take_front(maxWords), "_");
}

class Outliner {
public:
  explicit Outliner(ModuleOp module) : module(module), rewriter(module.getContext()) {}

  void outline(FusedOp fused) {
    llvm::SetVector<StringRef> nodes;
    SmallVector<Attribute> checks;
    SmallVector<int64_t> floatChecks;
    for (Operation &op : *fused.getBody()) {
      if (std::optional<StringRef> node = getNodeName(op.getLoc()); node && !isa<ConstantOp>(op))
        nodes.insert(*node);
      if (std::optional<std::string> check = getElementCheck(&op))
        checks.push_back(rewriter.getStringAttr(withLocation(op.getLoc(), *check)));
      if (auto check = dyn_cast<CheckOp>(op)) {
        if (isFloat(check.getType()))
          floatChecks.push_back(int64_t(checks.size()) - 1);
        // The launch now has the message. Clearing it here lets groups that differ only in their
        // messages share a kernel.
        check.setMessage("");
      }
    }
    func::FuncOp kernel = findOrCreateKernel(fused);
    rewriter.setInsertionPoint(fused);
    rewriter.replaceOpWithNewOp<LaunchOp>(
        fused, fused.getResultTypes(), kernel.getName(), fused.getInputs(), fused.getPlacesAttr(),
        printable(llvm::join(nodes, ", ")), rewriter.getArrayAttr(checks), floatChecks);
  }

private:
  /// Returns an earlier kernel with an equivalent body, or else moves the body into a new one.
  func::FuncOp findOrCreateKernel(FusedOp fused) {
    Operation *yield = fused.getBody()->getTerminator();
    rewriter.setInsertionPoint(yield);
    rewriter.replaceOpWithNewOp<func::ReturnOp>(yield, yield->getOperands());

    SmallVector<func::FuncOp, 1> &candidates = kernels[hashBody(*fused.getBody())];
    for (func::FuncOp candidate : candidates)
      if (isEquivalent(candidate.getBody(), fused.getBodyRegion()))
        return candidate;

    rewriter.setInsertionPointToEnd(module.getBody());
    auto kernel = func::FuncOp::create(
        rewriter, fused.getLoc(), formatv("{0}_{1}", nameKernel(*fused.getBody()), count++).str(),
        rewriter.getFunctionType(fused.getOperandTypes(), fused.getResultTypes()));
    kernel.setPrivate();
    kernel.getBody().takeBody(fused.getBodyRegion());
    return candidates.emplace_back(kernel);
  }

  ModuleOp module;
  IRRewriter rewriter;
  /// The kernels so far, by `hashBody`.
  std::unordered_map<size_t, SmallVector<func::FuncOp, 1>> kernels;
  int count = 0;
};

struct OutlineKernels : impl::OutlineKernelsBase<OutlineKernels> {
  void runOnOperation() override {
    if (failed(getMain(getOperation())))
      return signalPassFailure();
    SmallVector<FusedOp> groups;
    getOperation().walk([&](FusedOp fused) { groups.push_back(fused); });
    Outliner outliner(getOperation());
    for (FusedOp fused : groups) {
      if (!fused.getPlacesAttr()) {
        fused.emitOpError("has no place in a memory plan; run --df-plan-memory first");
        return signalPassFailure();
      }
      outliner.outline(fused);
      ++numLaunches;
    }
  }
};

} // namespace
} // namespace dropforge
