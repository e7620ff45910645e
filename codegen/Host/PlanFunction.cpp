#include "codegen/Host/PlanFunction.h"

#include "codegen/KernelInfo.h"
#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/Loops.h"

namespace dropforge {
namespace {

/// Collects the symbolic sizes that `run` and the kernels compute in 64 bits, and that `plan` must
/// therefore show not to overflow: the bytes of each buffer, and each kernel's number of dot
/// products.
void collectSizesToBound(func::FuncOp function, SymbolTable &functions, std::set<Dim> &sizes) {
  // The formulas that are bound to symbols so far, such as to a kernel's size parameters.
  std::map<Dim, std::optional<Dim>> formulas;
  auto expand = [&](const Dim &size) {
    return size.substitute([&](const Dim &atom) { return formulas[atom]; });
  };
  auto add = [&](const Dim &size) {
    if (Dim formula = expand(size); !formula.isStatic() && !formula.isDataDependent())
      sizes.insert(formula);
  };
  for (Operation &op : function.getOps()) {
    if (auto bind = dyn_cast<BindOp>(op); bind && !bind.getInput())
      formulas[bind.getSymbol()] = bind.getSource();
    if (func::FuncOp body = getStep(&op))
      collectSizesToBound(body, functions, sizes);
    if (auto launch = dyn_cast<LaunchOp>(op))
      add(functions.lookup(launch.getKernel())->getAttrOfType<DimsAttr>(workAttrName).getDims()[1]);
    for (Value result : op.getResults())
      if (isGraphTensor(result.getType()))
        add(getByteSize(result));
  }
}

/// The bytes of the slots of `function`, and after them the most that the body of any of its loops
/// needs. Loops run one at a time, so they share that space.
Value emitArenaSize(HostCode &code, func::FuncOp function) {
  Value forLoops = code.constant(0);
  for (Operation &op : function.getOps())
    if (func::FuncOp body = getStep(&op))
      forLoops = arith::MaxSIOp::create(code, forLoops, emitArenaSize(code, body));
  return code.createOrFold<arith::AddIOp>(code.emitSlotOffsets(function).back(), forLoops);
}

} // namespace

bool isCheckedOnEntry(RequireOp check) {
  return cast<func::FuncOp>(check->getParentOp()).isPublic() &&
         !isDataDependent(check.getSides().getDims());
}

void buildPlanFunction(HostCode &code, SymbolTable &functions, func::FuncOp entry) {
  ValueRange arguments = code.beginFunction(planPrefix + entry.getName(),
                                            {code.pointer, code.pointer, code.pointer}, code.i64);
  Value outputDims = arguments[1], arenaBytes = arguments[2];
  code.useSymbols(arguments[0]);

  // An output of data-dependent size is planned as empty, and `run` delivers it.
  size_t position = 0;
  for (const Result &result : getResults(entry))
    for (const Dim &size : result.getState() ? Shape() : getShape(result.value))
      code.store(code.emit(size.isDataDependent() ? 0 : size), outputDims, 8 * position++);
  std::set<Dim> sizes;
  collectSizesToBound(entry, functions, sizes);
  code.store(code.emitUnlessTooLarge(emitArenaSize(code, entry), llvm::to_vector(sizes)),
             arenaBytes, 0);

  // Going backwards, each check that fails replaces the result, so the first one wins.
  Value firstFailure = code.constant(0);
  auto checks = llvm::filter_to_vector(entry.getOps<RequireOp>(), isCheckedOnEntry);
  for (RequireOp check : llvm::reverse(checks)) {
    Value holds = code.emitComparison(check);
    firstFailure = arith::SelectOp::create(code, holds, firstFailure,
                                           code.constant(code.getNumber(check) + 1));
  }
  func::ReturnOp::create(code, firstFailure);
}

} // namespace dropforge
