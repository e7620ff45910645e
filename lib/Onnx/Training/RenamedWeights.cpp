#include "lib/Onnx/Training/RenamedWeights.h"

#include "lib/Onnx/Refusal.h"
#include "lib/Onnx/Training/Adapters/Layers.h"
#include "lib/Support/Glob.h"

namespace dropforge {

void findRenamedWeights(Location location, LoadedModel &model, ImportOptions &options) {
  if (options.train.empty() && options.freeze.empty())
    return;
  std::vector<Layer> layers = findLayers(model);
  auto findMissed = [&](ArrayRef<std::string> globs) {
    return llvm::filter_to_vector(llvm::make_pointer_range(layers), [&](const Layer *layer) {
      return layer->isModulePath && glob::matchesAny(globs, layer->name + ".weight") &&
             !glob::matchesAny(globs, layer->front().weight);
    });
  };
  auto warn = [&](OptionId option, ArrayRef<Layer *> missed) {
    if (missed.empty())
      return;
    const Product &first = missed.front()->front();
    emitWarning(location) << DiagnosticCode::OptionHasNoEffect << option << " misses the weight of "
                          << quote(missed.front()->name)
                          << (first.isQuantized ? ", which is quantised"
                                                : ", which the file calls " + quote(first.weight))
                          << (missed.size() > 1 ? formatv(", and {0} more", missed.size() - 1).str()
                                                : "");
  };

  if (!options.lora.empty())
    for (const Layer *layer : findMissed(options.train))
      if (!layer->front().isQuantized && !glob::matchesAny(options.freeze, layer->name + ".weight"))
        options.train.push_back(layer->front().weight);
  warn(OptionId::train, findMissed(options.train));
  // A weight that is not trained in any case needs no freezing.
  auto unfrozen = findMissed(options.freeze);
  llvm::erase_if(unfrozen, [&](const Layer *layer) {
    bool trainsAll = options.train.empty() && options.lora.empty();
    return layer->front().isQuantized ||
           !(trainsAll || glob::matchesAny(options.train, layer->front().weight));
  });
  warn(OptionId::freeze, unfrozen);
}

} // namespace dropforge
