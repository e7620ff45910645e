#include "codegen/KernelInfo.h"
#include "codegen/Schedules/Schedules.h"
#include "dropforge/Codegen/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace dropforge {

#define GEN_PASS_DEF_GENERATEKERNELS
#include "dropforge/Codegen/Passes.h.inc"

namespace {

LogicalResult verifyGeneratable(Block &body, Operation *leader, Target target) {
  bool isOnImages =
      isa_and_nonnull<ConvOp, FilterGradientOp, WinogradInputOp, WinogradOutputOp, WinogradConvOp>(
          leader);
  if (target.isGpu && (isOnImages || isa_and_nonnull<MatMulOp>(leader)))
    return leader->emitOpError("has no kernel on a GPU; run --df-call-libraries first");
  for (Operation &op : body.without_terminator())
    if (&op != leader && !ElementEmitter::supports(&op))
      return op.emitOpError("cannot be computed in this kernel");
  if (isOnImages && !(getShape(leader->getOperand(0)).back().isStatic() &&
                      getShape(leader->getResult(0)).back().isStatic()))
    return leader->emitOpError("needs a static number of channels");
  auto conv = dyn_cast_or_null<ConvOp>(leader);
  bool needsPacking = conv ? conv.isProduct() : isa_and_nonnull<MatMulOp>(leader);
  if (needsPacking && !(leader->hasAttr("packed") && isa<BlockArgument>(leader->getOperand(1))))
    return leader->emitOpError("needs packed operands in memory; run --df-pack-operands first");
  if (isOnImages && !llvm::all_of(leader->getOperands(), llvm::IsaPred<BlockArgument>))
    return leader->emitOpError("needs its operands in memory");
  return success();
}

void schedule(KernelBuilder &builder, Operation *leader) {
  if (!leader)
    return scheduleElementwise(builder);
  TypeSwitch<Operation *>(leader)
      .Case([&](MatMulOp op) { scheduleMatMul(builder, op); })
      .Case([&](ConvOp op) {
        (op.hasNarrowGroups() ? scheduleNarrowGroups
         : op.isDepthwise()   ? scheduleDepthwise
                              : scheduleConv)(builder, op);
      })
      .Case([&](WinogradConvOp op) { scheduleWinogradConv(builder, op); })
      .Case([&](WinogradInputOp op) { scheduleWinogradInput(builder, op); })
      .Case([&](WinogradOutputOp op) { scheduleWinogradOutput(builder, op); })
      .Case([&](PoolOp op) { schedulePool(builder, op); })
      .Case([&](SoftmaxOp op) { scheduleSoftmax(builder, op); })
      .Case([&](LayerNormOp op) { scheduleLayerNorm(builder, op); })
      .Case([&](ReduceOp op) { scheduleReduce(builder, op); })
      .Case([&](CumulateOp op) { scheduleCumulate(builder, op); })
      .Case([&](ScatterOp op) { scheduleScatter(builder, op); })
      .Case([&](SortOp op) { scheduleSort(builder, op); })
      .Case([&](FilterGradientOp op) {
        (op.isDepthwise() ? scheduleDepthwiseGradient : scheduleFilterGradient)(builder, op);
      })
      .Case([&](LayerNormGradientOp op) { scheduleLayerNormGradient(builder, op); })
      .Case([&](PoolGradientOp op) { schedulePoolGradient(builder, op); })
      .Case([&](PoolArgmaxOp op) { schedulePoolArgmax(builder, op); })
      .Case([&](SoftmaxGradientOp op) { scheduleSoftmaxGradient(builder, op); })
      .DefaultUnreachable("a leader without a schedule");
}

FunctionType getTaskType(func::FuncOp kernel, size_t symbolCount) {
  Builder builder(kernel);
  auto getBufferType = [](Type element) { return MemRefType::get(ShapedType::kDynamic, element); };
  SmallVector<Type> types = {builder.getIndexType(), getBufferType(builder.getI64Type())};
  types.append(symbolCount, builder.getIndexType());
  for (Type type : llvm::concat<const Type>(kernel.getArgumentTypes(), kernel.getResultTypes()))
    types.push_back(getBufferType(isa<KeyType>(type) ? builder.getI32Type()
                                                     : getStorageType(getElementTypeOrSelf(type))));
  return builder.getFunctionType(types, {});
}

LogicalResult generate(func::FuncOp kernel, ArrayRef<Dim> symbols, Target target) {
  Operation *leader = findLeader(kernel.front());
  if (failed(verifyGeneratable(kernel.front(), leader, target)))
    return failure();
  OpBuilder outside(kernel);
  auto function = func::FuncOp::create(outside, kernel.getLoc(), kernel.getName(),
                                       getTaskType(kernel, symbols.size()));
  function.setPrivate();
  function.addEntryBlock();
  KernelBuilder builder(kernel, function, symbols, target);
  if (product(getShape(kernel.getResultTypes()[0])) != 0)
    schedule(builder, leader);
  func::ReturnOp::create(builder);
  function->setAttr(tasksAttrName, DimsAttr::get(kernel.getContext(), builder.getTaskCount()));
  function->setAttr(workAttrName, DimsAttr::get(kernel.getContext(), countWork(kernel.front())));
  kernel.erase();
  return success();
}

struct GenerateKernels : impl::GenerateKernelsBase<GenerateKernels> {
  using Base::Base;

  void runOnOperation() override {
    Target target = {vectorBytes, vectorRegisters, cacheBytes, isGpu};
    if (failed(getMain(getOperation())) || failed(target.verify(getOperation().getLoc())))
      return signalPassFailure();
    SymbolTable functions(getOperation());
    llvm::SetVector<func::FuncOp> kernels;
    getOperation().walk([&](LaunchOp launch) {
      if (auto kernel = functions.lookup<func::FuncOp>(launch.getKernel());
          kernel && kernel.getNumResults() > 0 && !kernel.isExternal())
        kernels.insert(kernel);
    });
    SmallVector<Dim> symbols = getSymbols(getOperation());
    for (func::FuncOp kernel : kernels)
      if (failed(generate(kernel, symbols, target)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace dropforge
