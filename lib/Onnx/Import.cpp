// The entry points of the ONNX front end. LoadedModel.h reads the file, GraphImporter.h walks its
// nodes, and the converters in Ops/ build the IR.

#include "dropforge/Onnx/Import.h"

#include "lib/Onnx/File/DeclaredShapes.h"
#include "lib/Onnx/GraphImporter.h"
#include "lib/Onnx/ImportVariants.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Onnx/State/KeepState.h"
#include "lib/Onnx/Training/Adapters/Adapters.h"
#include "lib/Onnx/Training/ExportOnnx.h"
#include "lib/Onnx/Training/ImportForTraining.h"
#include "lib/Onnx/Training/MarkDifferentiated.h"
#include "lib/Support/OnnxFile.h"

namespace dropforge {
namespace {

Mode getModuleMode(const ImportOptions &options) {
  return options.mode == ModeOption::Training ? Mode::Training : Mode::Inference;
}

/// Creates a module and has `action` fill it. If that refuses the model, emits the error and
/// returns null.
OwningOpRef<ModuleOp> buildModule(MLIRContext &context, Mode mode,
                                  function_ref<void(ModuleOp)> action) {
  context.loadDialect<DropforgeDialect, func::FuncDialect>();
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
  (*module)->setAttr(modeAttrName, ModeAttr::get(&context, mode));
  try {
    action(*module);
  } catch (const AlreadyReported &) {
    return nullptr;
  } catch (const std::exception &error) {
    emitRefusal(module->getLoc(), error);
    return nullptr;
  }
  return module;
}

/// Imports the model without variants, since each of those would save other tensors for the
/// backward pass.
void importForAutograd(ModuleOp module, LoadedModel &model, ImportOptions options) {
  options.variants = false;
  importVariants(module, model, options);
  markDifferentiated(module, options);
}

/// Warns if weights are optional inputs, which makes the module slower.
void warnAboutDefaults(Location location, const LoadedModel &model) {
  SmallVector<StringRef> optional;
  for (auto [position, input] : llvm::enumerate(model.signature.inputs))
    if (input.defaultValue && std::ranges::count(model.states, position, &StatePair::input) == 0)
      optional.push_back(input.name);
  if (!optional.empty())
    emitWarning(location) << DiagnosticCode::WeightsAreInputs << "the file lists "
                          << optional.size() << " of its weights as inputs, such as "
                          << quote(optional.front())
                          << ", so they cannot be folded or packed, which costs speed; "
                          << FixIt(OptionId::fixDefaults) << " makes them constants";
}

ModelNotes collectNotes(const LoadedModel &model) {
  const onnx::ModelProto &proto = model.proto;
  ModelNotes notes = {{{"onnx.producer_name", proto.producer_name()},
                       {"onnx.graph_name", proto.graph().name()},
                       {"onnx.graph_doc_string", proto.graph().doc_string()},
                       {"onnx.domain", proto.domain()},
                       {"onnx.doc_string", proto.doc_string()}},
                      model.tensors.listFiles(),
                      model.variables.frozen};
  std::erase_if(notes.metadata, [](const auto &entry) { return entry.second.empty(); });
  if (proto.has_model_version())
    notes.metadata["onnx.model_version"] = std::to_string(proto.model_version());
  for (const onnx::StringStringEntryProto &entry : proto.metadata_props())
    notes.metadata[entry.key()] = entry.value();
  // Python parses this entry, so a property of the file must not stand in for it.
  notes.metadata.erase("onnx.declared_shapes");
  if (std::string shapes = writeDeclaredShapes(proto.graph()); !shapes.empty())
    notes.metadata["onnx.declared_shapes"] = shapes;
  return notes;
}

} // namespace

OwningOpRef<ModuleOp> importOnnx(MLIRContext &context, const OnnxSource &source,
                                 const ImportOptions &options, ModelNotes &notes) {
  return buildModule(context, getModuleMode(options), [&](ModuleOp module) {
    LoadedModel model(&context, source, options);
    if (!options.differentiate.empty()) {
      importForAutograd(module, model, options);
    } else if (options.loss.empty()) {
      deployAdapters(module.getLoc(), model, options);
      importVariants(module, model, options);
    } else {
      importForTraining(module, model, options);
    }
    model.insertedDropouts.checkInserted();
    if (!model.states.empty())
      keepState(module, model.signature, model.states);
    warnAboutDefaults(module.getLoc(), model);
    notes = collectNotes(model);
  });
}

OwningOpRef<ModuleOp> importOnnxNode(MLIRContext &context, const OnnxSource &source,
                                     size_t position, ImportOptions options) {
  // These concern the model as a whole, and decide nothing about one node.
  options.weights.clear();
  options.loss.clear();
  options.state.clear();
  options.insertDropout.clear();
  return buildModule(context, getModuleMode(options), [&](ModuleOp module) {
    LoadedModel model(&context, source, options, position);
    importVariants(module, model, options);
  });
}

LogicalResult writeInferenceOnnx(MLIRContext &context, const OnnxSource &source,
                                 const ImportOptions &options, ModelNotes &notes,
                                 OnnxWriter writer) {
  auto write = [&](ModuleOp module) {
    LoadedModel model(&context, source, options);
    hoistConstantNodes(model);
    deployAdapters(module.getLoc(), model, options);
    OnnxExport file(model, importForInference(module, model).maskDropouts);
    if (file.outline.empty())
      refuse(DiagnosticCode::LimitExceeded,
             "the model's nodes and subgraphs exceed the 2 GiB that one ONNX file holds");
    notes = collectNotes(model);
    std::vector<TensorToStore> initializers;
    initializers.reserve(file.frozen.size());
    for (const auto &[name, value] : file.frozen)
      initializers.push_back(
          {name, getElementName(value.getElementType()), value.getShape().vec(),
           [bytes = value.getBytes()] { return std::string_view(bytes.data(), bytes.size()); }});
    try {
      writer(OnnxFile(file.outline, std::move(initializers)));
    } catch (const std::runtime_error &error) {
      refuse(DiagnosticCode::FileError, "{0}", printable(error.what()));
    }
  };
  return success(bool(buildModule(context, Mode::Inference, write)));
}

} // namespace dropforge
