#include "lib/Onnx/Training/Adapters/EmptyCaches.h"

#include "lib/Onnx/GraphImporter.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Onnx/State/StateShapes.h"

namespace dropforge {

static std::vector<StatePair> findCaches(const LoadedModel &model) {
  llvm::StringSet<> outputs;
  for (const onnx::ValueInfoProto &output : model.proto.graph().output())
    outputs.insert(output.name());
  std::vector<StatePair> pairs;
  for (auto [position, input] : llvm::enumerate(model.signature.inputs)) {
    StringRef rest = input.name;
    if ((rest.consume_front("past_key_values") || rest.consume_front("past")) &&
        outputs.contains(("present" + rest).str()) &&
        !model.signature.sequences.contains(input.name))
      pairs.push_back({position, ("present" + rest).str()});
  }
  return pairs;
}

void makeCachesEmpty(ModuleOp module, LoadedModel &model) {
  std::vector<StatePair> caches = findCaches(model);
  if (caches.empty())
    return;
  OwningOpRef<func::FuncOp> trial = importForInference(module, model).function;
  std::vector<StateShape> shapes;
  try {
    shapes = findStateShapes(*trial, model.signature, caches);
  } catch (const Refusal &) {
    return; // They do not behave as caches do, so they stay ordinary inputs.
  }
  for (auto [cache, shape] : llvm::zip_equal(caches, shapes))
    if (ModelInput &input = model.signature.inputs[cache.input]; shape.growingAxis)
      input.type = getTensorType(shape.initial, input.type.getElementType());
}

} // namespace dropforge
