#include "lib/Onnx/Training/MarkDifferentiated.h"

#include "dropforge/IR/Autograd.h"
#include "lib/Onnx/Refusal.h"

#include <fnmatch.h>

namespace dropforge {
namespace {

/// A float input or output.
struct Candidate {
  bool matches(const std::string &glob) const {
    return glob == name || fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  }

  int64_t position;
  std::string name;
};

SmallVector<int64_t> choose(ArrayRef<Candidate> candidates, ArrayRef<std::string> globs) {
  SmallVector<int64_t> positions;
  for (const Candidate &candidate : candidates)
    if (llvm::any_of(globs, std::bind_front(&Candidate::matches, &candidate)))
      positions.push_back(candidate.position);
  return positions;
}

std::string listNames(ArrayRef<Candidate> candidates) {
  constexpr size_t mostListed = 5;
  auto names = llvm::map_range(candidates.take_front(mostListed),
                               [](const Candidate &candidate) { return quote(candidate.name); });
  return candidates.empty()
             ? "none"
             : llvm::join(names, ", ") + (candidates.size() > mostListed ? " and others" : "");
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
  for (const std::string &glob : options.differentiate)
    if (choose(inputs, glob).empty() && (sources.empty() || choose(outputs, glob).empty()))
      refuse(DiagnosticCode::InvalidOption, "{0} matches no float input; the model has {1}",
             OptionSetting(OptionId::differentiate, glob), listNames(inputs));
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
