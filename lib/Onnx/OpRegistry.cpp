#include "lib/Onnx/OpRegistry.h"

#include "lib/Onnx/File/GraphUtils.h"
#include "lib/Onnx/Ops/Converters.h"

#include <onnx/defs/schema.h>

namespace dropforge {

const OpRegistry &OpRegistry::get() {
  static const OpRegistry registry = [] {
    OpRegistry all;
    for (auto *registerFamily : {registerActivationOps,
                                 registerAttentionOps,
                                 registerBatchNormOps,
                                 registerBlockQuantizedOps,
                                 registerCastOps,
                                 registerConvolutionOps,
                                 registerEinsumOps,
                                 registerElementwiseOps,
                                 registerFusedActivationOps,
                                 registerFusedNormOps,
                                 registerFusedProductOps,
                                 registerGeneratorOps,
                                 registerGridSamplingOps,
                                 registerGroupQueryAttentionOps,
                                 registerIfOps,
                                 registerIndexingOps,
                                 registerIntegerProductOps,
                                 registerLinearAlgebraOps,
                                 registerLoopOps,
                                 registerLossOps,
                                 registerMultiHeadAttentionOps,
                                 registerNonMaxSuppressionOps,
                                 registerNormalizationOps,
                                 registerPoolingOps,
                                 registerQLinearOps,
                                 registerQuantizeOps,
                                 registerQuantizedLstmOps,
                                 registerRandomOps,
                                 registerRecurrentOps,
                                 registerReductionOps,
                                 registerRegionPoolingOps,
                                 registerReshapingOps,
                                 registerResizeOps,
                                 registerScanOps,
                                 registerScatterOps,
                                 registerSelectionOps,
                                 registerSequenceOps,
                                 registerSignalOps,
                                 registerSlicingOps,
                                 registerSplittingOps,
                                 registerWithdrawnOps})
      registerFamily(all);
    // These borrow the converters of the others, and so come last.
    registerForerunnerOps(all);
    // The function bodies of these ops compile to code that is as fast as a converter's would be.
    for (const char *name : {"AffineGrid", "BlackmanWindow", "CenterCropPad", "HammingWindow",
                             "HannWindow", "SequenceMap"})
      all.add(onnxDomain, {name, inlineFunctionBody});
    return all;
  }();
  return registry;
}

void OpRegistry::add(StringRef domain, const Entry &entry) {
  assert(!domains[domain].contains(entry.name) && "the op is registered twice");
  domains[domain][entry.name] = {entry.convert, entry.isRandom};
}

void OpRegistry::add(StringRef domain, ArrayRef<Entry> entries) {
  for (const Entry &entry : entries)
    add(domain, entry);
}

void OpRegistry::add(const onnx::OpSchema &schema, Converter convert, bool isRandom) {
  auto finalized = std::make_shared<onnx::OpSchema>(schema);
  finalized->Finalize();
  Definition &definition = domains[schema.domain()][schema.Name()];
  assert((!definition.convert || definition.convert == convert) &&
         "one converter serves all versions of an op");
  definition.convert = convert;
  definition.isRandom = isRandom;
  definition.schemas[finalized->SinceVersion()] = finalized;
}

const OpRegistry::Definition *OpRegistry::find(const onnx::NodeProto &node) const {
  auto domain = domains.find(normalizeDomain(node.domain()));
  if (domain == domains.end())
    return nullptr;
  auto op = domain->second.find(node.op_type());
  return op == domain->second.end() ? nullptr : &op->second;
}

const onnx::OpSchema *OpRegistry::findSchema(const onnx::NodeProto &node, int64_t opset) const {
  const Definition *definition = find(node);
  if (!definition)
    return nullptr;
  // An opset that is newer than the library may have changed the op's meaning.
  StringRef domain = normalizeDomain(node.domain());
  if (opset >= 1 && opset <= getNewestOpset(domain))
    if (const auto *schema =
            onnx::OpSchemaRegistry::Schema(node.op_type(), int(opset), domain.str()))
      return schema;
  auto later = definition->schemas.upper_bound(opset);
  return later == definition->schemas.begin() ? nullptr : std::prev(later)->second.get();
}

std::variant<SupportedOp, MissingOp> OpRegistry::lookUp(const onnx::NodeProto &node,
                                                        const Opsets &opsets) const {
  StringRef domain = normalizeDomain(node.domain());
  auto describe = [&] {
    return (domain == onnxDomain ? "" : printable(domain) + ".") + printable(node.op_type());
  };
  const Definition *definition = find(node);
  if (!definition)
    return MissingOp{domains.contains(domain) ? DiagnosticCode::UnsupportedOp
                                              : DiagnosticCode::UnsupportedDomain,
                     describe()};
  std::optional<int64_t> opset = opsets.find(domain);
  // ONNX Runtime's optimiser imports its own domain only when it saves a model.
  if (!opset && domain == "com.microsoft")
    opset = 1;
  if (!opset)
    return MissingOp{DiagnosticCode::UnsupportedOpset,
                     describe() + " with no opset for its domain"};
  const onnx::OpSchema *schema = findSchema(node, *opset);
  if (!schema)
    return MissingOp{DiagnosticCode::UnsupportedOpset,
                     describe() + " at opset " + std::to_string(*opset)};
  if (schema->Deprecated())
    return MissingOp{DiagnosticCode::UnsupportedOpset,
                     formatv("{0} at opset {1}, where ONNX has deprecated it", describe(), *opset)};
  return SupportedOp{schema, definition->convert, definition->isRandom};
}

bool OpRegistry::isRandom(const onnx::NodeProto &node) const {
  const Definition *definition = find(node);
  return definition && definition->isRandom;
}

void refuseMissingOps(const onnx::GraphProto &graph, const Opsets &opsets) {
  std::map<std::string, SmallVector<StringRef>> nodesByOp;
  SmallVector<DiagnosticCode> codes;
  forEachNode(graph, [&](const onnx::NodeProto &node) {
    auto found = OpRegistry::get().lookUp(node, opsets);
    if (const auto *missing = std::get_if<MissingOp>(&found)) {
      nodesByOp[missing->description].push_back(getName(node));
      codes.push_back(missing->code);
    }
  });
  if (nodesByOp.empty())
    return;
  std::string list;
  for (const auto &[op, nodes] : nodesByOp) {
    list += "\n  " + op + ": node " + quote(nodes.front());
    if (nodes.size() > 1)
      list += formatv(" and {0} more", nodes.size() - 1);
  }
  refuse(llvm::all_equal(codes) ? codes.front() : DiagnosticCode::UnsupportedOp,
         "the model uses {0} unsupported op{1}:{2}", nodesByOp.size(),
         nodesByOp.size() == 1 ? "" : "s", list);
}

} // namespace dropforge
