#include "passes/Remarks.h"

#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Passes.h"
#include "dropforge/Passes/Training.h"

namespace dropforge {

/// A module that trains has each node twice, so a remark starts by saying which copy it is about.
/// Returns nothing for the functions that hold no node of the model, such as the optimizer's.
static std::optional<StringRef> describeFunction(ModuleOp module, func::FuncOp function) {
  if (!function || !findTraining(module) || function.isPrivate())
    return "";
  if (function.getName() == mainName)
    return "in evaluation, ";
  if (llvm::is_contained({forwardName, lossName, backwardName}, function.getName()))
    return "in training, ";
  return std::nullopt;
}

void remark(Operation *op, function_ref<std::string()> explain) {
  auto module = op->getParentOfType<ModuleOp>();
  // An op without a location belongs to no node that a user could ask about, and a variant would
  // repeat the remarks on `@main`.
  if (!module || !module->hasAttr(remarksAttrName) || isa<UnknownLoc>(op->getLoc()) ||
      isInVariant(op))
    return;
  if (auto prefix = describeFunction(module, op->getParentOfType<func::FuncOp>()))
    emitRemark(op->getLoc()) << *prefix << explain();
}

std::string describeNode(Operation *op) {
  std::optional<StringRef> name = getNodeName(op->getLoc());
  if (!name) // The module was written as MLIR text.
    return "a " + quote(op->getName().getStringRef());
  return formatv("node {0} ({1})", quote(*name),
                 printable(getNodeOpType(op->getLoc()).value_or("unknown op")));
}

bool isSameNode(Operation *lhs, Operation *rhs) {
  return getNodeName(lhs->getLoc()) && lhs->getLoc() == rhs->getLoc();
}

std::string describeTensor(Value tensor) {
  std::string text = getElementName(tensor.getType()) + " " + printable(toString(getShape(tensor)));
  std::optional<int64_t> bytes = getByteSize(tensor).getStatic();
  if (!bytes)
    return text;
  if (*bytes < 1 << 10)
    return formatv("{0} ({1} bytes)", text, *bytes);
  bool isLarge = *bytes >= 1 << 20;
  return formatv("{0} ({1:f1} {2})", text, double(*bytes) / (isLarge ? 1 << 20 : 1 << 10),
                 isLarge ? "MiB" : "KiB");
}

} // namespace dropforge
