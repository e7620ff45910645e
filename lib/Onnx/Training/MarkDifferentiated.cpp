#include "lib/Onnx/Training/MarkDifferentiated.h"

#include "dropforge/IR/Autograd.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Support/Glob.h"

namespace dropforge {
namespace {

/// A float input or output.
struct Candidate {
  int64_t position;
  std::string name;
};

SmallVector<int64_t> choose(ArrayRef<Candidate> candidates, ArrayRef<std::string> globs) {
  SmallVector<int64_t> positions;
  for (const Candidate &candidate : candidates)
    if (glob::matchesAny(globs, candidate.name))
      positions.push_back(candidate.position);
  return positions;
}

} // namespace

void markDifferentiated(ModuleOp module, const ImportOptions &options) {
  auto main = module.lookupSymbol<func::FuncOp>(mainName);
  SmallVector<Candidate> inputs, outputs;
  for (auto [position, type] : llvm::enumerate(main.getArgumentTypes()))
    if (isWideFloat(type))
      inputs.push_back(
          {int64_t(position), main.getArgAttrOfType<StringAttr>(position, nameAttrName).str()});
  for (auto [position, result] : llvm::enumerate(getResults(main)))
    if (isWideFloat(result.value.getType()))
      outputs.push_back({int64_t(position), result.getName().str()});

  SmallVector<int64_t> sources = choose(inputs, options.differentiate);
  auto names = llvm::map_to_vector(inputs, std::mem_fn(&Candidate::name));
  for (const std::string &pattern : options.differentiate)
    if (choose(inputs, pattern).empty() && (sources.empty() || choose(outputs, pattern).empty()))
      refuse(DiagnosticCode::InvalidOption, "{0} {1}",
             OptionSetting(OptionId::differentiate, pattern),
             glob::describeNoMatch(pattern, "float input", names));
  SmallVector<int64_t> seeds = choose(outputs, options.differentiate);
  if (seeds.empty())
    seeds = choose(outputs, std::string("*"));
  if (seeds.empty())
    refuse(DiagnosticCode::NotTrainable, "{0} needs a model with a float output",
           OptionId::differentiate);

  mlir::Builder builder(module);
  bool isForward = options.direction == DirectionOption::Forward;
  module->setAttr(directionAttrName, builder.getStringAttr(isForward ? "forward" : "backward"));
  module->setAttr(gradientsOfAttrName, builder.getDenseI64ArrayAttr(sources));
  module->setAttr(gradientsFromAttrName, builder.getDenseI64ArrayAttr(seeds));
}

} // namespace dropforge
