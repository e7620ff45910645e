// `--df-outline-kernels`: turns each `df.fused` into a `df.launch` of a function, which equal
// groups share.

#include "codegen/KernelInfo.h"
#include "codegen/SizeParameters.h"
#include "dropforge/Codegen/Passes.h"
#include "dropforge/IR/ElementChecks.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "dropforge/IR/Ops/Sources.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/SetVector.h"

#include <deque>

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

/// A fused group, with what its launch will say about it.
struct Group {
  explicit Group(FusedOp fused) : fused(fused) {
    for (Operation &op : *fused.getBody()) {
      if (std::optional<StringRef> node = getNodeName(op.getLoc()); node && !isa<ConstantOp>(op))
        nodes.insert(*node);
      if (std::optional<std::string> check = getElementCheck(&op))
        checks.push_back(StringAttr::get(op.getContext(), withLocation(op.getLoc(), *check)));
      if (auto check = dyn_cast<CheckOp>(op)) {
        if (isFloat(check.getType()))
          floatChecks.push_back(int64_t(checks.size()) - 1);
        // The launch will have the message. Clearing it here lets groups that differ only in their
        // messages share a kernel.
        check.setMessage("");
      }
    }
  }

  FusedOp fused;
  llvm::SetVector<StringRef> nodes;
  SmallVector<Attribute> checks;
  SmallVector<int64_t> floatChecks;
  /// What each size parameter of its kernel stands for.
  Shape sizes;
};

/// The groups that compute the same thing.
struct Kernel {
  /// A copy of the first group, in terms of size parameters.
  OwningOpRef<FusedOp> pattern;
  std::vector<Group> groups;
};

/// Renaming a formula's symbols can change its canonical form, and an op may then reject it.
bool isValid(FusedOp pattern) {
  mlir::ScopedDiagnosticHandler ignore(pattern.getContext(), [](Diagnostic &) {});
  return llvm::all_of(*pattern.getBody(),
                      [](Operation &op) { return succeeded(mlir::verify(&op)); });
}

class Outliner {
public:
  explicit Outliner(ModuleOp module)
      : module(module), rewriter(module.getContext()), parameters(module) {}

  void add(FusedOp fused) {
    Group group(fused);
    OwningOpRef<FusedOp> pattern = fused.clone();
    group.sizes = parameters.abstract(*pattern);
    if (!isValid(*pattern)) {
      pattern = fused.clone();
      group.sizes.clear();
    }
    // A pattern outlives the group's operands.
    (*pattern)->setOperands({});
    findKernel(std::move(pattern)).groups.push_back(std::move(group));
  }

  void outlineAll() {
    for (auto [number, kernel] : llvm::enumerate(kernels)) {
      bool hasParameters =
          !llvm::all_equal(llvm::map_range(kernel.groups, std::mem_fn(&Group::sizes)));
      func::FuncOp function =
          createFunction(hasParameters ? *kernel.pattern : kernel.groups.front().fused, number);
      for (Group &group : kernel.groups)
        launch(function, group, hasParameters ? group.sizes : Shape());
    }
  }

private:
  /// Returns the kernel whose pattern is equivalent to `pattern`, which may be a new one.
  Kernel &findKernel(OwningOpRef<FusedOp> pattern) {
    SmallVector<Kernel *, 1> &candidates = kernelsByHash[hashBody(*pattern->getBody())];
    for (Kernel *candidate : candidates)
      if (isEquivalent(candidate->pattern->getBodyRegion(), pattern->getBodyRegion()))
        return *candidate;
    return *candidates.emplace_back(&kernels.emplace_back(Kernel{std::move(pattern), {}}));
  }

  /// Moves the body of `fused` into a new function.
  func::FuncOp createFunction(FusedOp fused, size_t number) {
    Block &body = *fused.getBody();
    Operation *yield = body.getTerminator();
    rewriter.setInsertionPoint(yield);
    rewriter.replaceOpWithNewOp<func::ReturnOp>(yield, yield->getOperands());
    rewriter.setInsertionPointToEnd(module.getBody());
    auto function = func::FuncOp::create(
        rewriter, fused.getLoc(), formatv("{0}_{1}", nameKernel(body), number).str(),
        rewriter.getFunctionType(body.getArgumentTypes(), fused.getResultTypes()));
    function.setPrivate();
    function.getBody().takeBody(fused.getBodyRegion());
    return function;
  }

  void launch(func::FuncOp kernel, Group &group, ArrayRef<Dim> sizes) {
    FusedOp fused = group.fused;
    rewriter.setInsertionPoint(fused);
    for (auto [position, size] : llvm::enumerate(sizes))
      BindOp::create(rewriter, fused.getLoc(),
                     rewriter.getAttr<DimsAttr>(Shape{parameters.getSymbol(position), size}),
                     nullptr);
    rewriter.replaceOpWithNewOp<LaunchOp>(fused, fused.getResultTypes(), kernel.getName(),
                                          fused.getInputs(), fused.getPlacesAttr(),
                                          printable(llvm::join(group.nodes, ", ")),
                                          rewriter.getArrayAttr(group.checks), group.floatChecks);
  }

  ModuleOp module;
  IRRewriter rewriter;
  SizeParameters parameters;
  std::deque<Kernel> kernels;
  std::unordered_map<size_t, SmallVector<Kernel *, 1>> kernelsByHash;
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
      outliner.add(fused);
      ++numLaunches;
    }
    outliner.outlineAll();
  }
};

} // namespace
} // namespace dropforge
