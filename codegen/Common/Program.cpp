#include "dropforge/Codegen/Program.h"

namespace dropforge {

WeightLayout::WeightLayout(func::FuncOp main) {
  auto add = [&](ElementsAttr value) {
    int64_t offset = int64_t(llvm::alignTo(bytes, bufferAlignment));
    if (value && offsets.try_emplace(value, offset).second)
      bytes = offset + value.getNumElements() * getElementBytes(value.getType());
  };
  for (unsigned argument : llvm::seq(main.getNumArguments()))
    add(main.getArgAttrOfType<ElementsAttr>(argument, defaultAttrName));
  // In the order of their readers, so that a run streams through them from front to back.
  for (Operation &op : main.getOps())
    for (Value operand : op.getOperands())
      if (auto constant = getViewedValue(operand).getDefiningOp<ConstantOp>())
        add(constant.getValue());
}

static std::string describeGuard(RequireOp guard) {
  constexpr std::array relations = {"==", "!=", "<", "<="};
  return withLocation(guard.getLoc(),
                      formatv("{0}, which requires {1} {2} {3}", guard.getMessage(),
                              guard.getLhs().str(), relations[size_t(guard.getPredicate())],
                              guard.getRhs().str()));
}

Program::Program(Mode mode, std::vector<std::string> resources, func::FuncOp main)
    : mode(mode), resources(std::move(resources)), weights(main), symbols(getSymbols(main)) {
  auto nameOr = [](StringAttr name, const Twine &fallback) {
    return name ? name.str() : fallback.str();
  };
  for (auto [position, type] : llvm::enumerate(main.getArgumentTypes())) {
    if (!isGraphTensor(type))
      continue;
    Attribute value = main.getArgAttr(position, defaultAttrName);
    inputs.push_back({nameOr(main.getArgAttrOfType<StringAttr>(position, nameAttrName),
                             "input" + Twine(position)),
                      cast<RankedTensorType>(type), value ? weights.offsets.lookup(value) : -1});
  }
  for (auto [position, type] : llvm::enumerate(main.getResultTypes()))
    outputs.push_back({nameOr(main.getResultAttrOfType<StringAttr>(position, nameAttrName),
                              "output" + Twine(position)),
                       cast<RankedTensorType>(type)});
  for (RequireOp guard : main.getOps<RequireOp>())
    guards.push_back(describeGuard(guard));
  for (LaunchOp launch : main.getOps<LaunchOp>()) {
    auto checks = launch.getChecks().getAsValueRange<StringAttr>();
    launches.push_back(
        {launch.getKernel().str(), launch.getNodes().str(), {checks.begin(), checks.end()}});
  }
}

} // namespace dropforge
