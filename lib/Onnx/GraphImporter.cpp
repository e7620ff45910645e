#include "lib/Onnx/GraphImporter.h"

#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Sources.h"
#include "lib/Onnx/File/InlineFunctions.h"
#include "lib/Onnx/File/ModelFile.h"
#include "lib/Onnx/File/NormalizeGraph.h"
#include "lib/Onnx/OpRegistry.h"
#include "lib/Onnx/Shapes/ShapeArithmetic.h"
#include "lib/Onnx/Training/MaskDropout.h"
#include "lib/Support/Text.h"
#include "llvm/Support/SaveAndRestore.h"

#include <deque>
#include <onnx/defs/schema.h>

namespace dropforge {
namespace {

/// Real files break many of a schema's rules for types harmlessly. But nothing computes in a narrow
/// type, so here the rules hold.
void checkNarrowInputs(const onnx::NodeProto &proto, const onnx::OpSchema &schema,
                       ArrayRef<OnnxValue> inputs) {
  for (auto [position, input] : llvm::enumerate(inputs)) {
    if (input.kind != OnnxValue::Tensor || !isNarrow(input.tensor.getType()))
      continue;
    std::string name = onnx::TensorProto_DataType_Name(int(getOnnxNumber(input.tensor.getType())));
    const auto &formal = schema.inputs()[std::min(position, schema.inputs().size() - 1)];
    if (!formal.GetTypes().contains(
            onnx::Utils::DataTypeUtils::ToType("tensor(" + StringRef(name).lower() + ")")))
      refuse("{0} cannot be {1} for this op; cast it first", quote(proto.input(int(position))),
             getElementName(input.tensor.getType()));
  }
}

/// The library's own messages for these name neither the types nor the alternatives.
void checkAttributes(const onnx::NodeProto &proto, const onnx::OpSchema &schema) {
  for (const onnx::AttributeProto &attribute : proto.attribute()) {
    auto declared = schema.attributes().find(attribute.name());
    if (declared == schema.attributes().end() && !attribute.name().starts_with("__")) {
      auto known = llvm::to_vector_of<std::string>(llvm::make_first_range(schema.attributes()));
      llvm::sort(known);
      refuse("since opset {0} the op has {1}", schema.SinceVersion(),
             text::describeUnknown("attribute", attribute.name(), {known.data(), known.size()}));
    }
    auto getName = [](auto type) {
      return StringRef(onnx::AttributeProto::AttributeType_Name(type)).lower();
    };
    if (declared != schema.attributes().end() && declared->second.type != attribute.type())
      refuse("the attribute {0} must be of type {1}, but is of type {2}", quote(attribute.name()),
             getName(declared->second.type), getName(attribute.type()));
  }
}

onnx::FunctionProto getFunctionBody(const onnx::NodeProto &proto, const onnx::OpSchema &schema,
                                    ArrayRef<OnnxValue> inputs, int opset) {
  std::vector<onnx::TypeProto> types(inputs.size());
  for (auto [type, input] : llvm::zip(types, inputs))
    if (input.isSequence())
      type.mutable_sequence_type();
    else if (input.tensor)
      type.mutable_tensor_type()->set_elem_type(int(getOnnxNumber(input.tensor.getType())));
  onnx::FunctionProto function;
  if (const onnx::FunctionProto *fixed = schema.GetFunction(opset))
    function = *fixed;
  else if (!schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(proto, types),
                                                 function, opset))
    refuse(DiagnosticCode::UnsupportedFeature,
           "the ONNX library cannot expand it for these inputs and attributes");
  for (const auto &[_, attribute] : schema.attributes())
    if (attribute.default_value.has_name())
      *function.add_attribute_proto() = attribute.default_value;
  return function;
}

class GraphImporter : NodeImporter {
public:
  GraphImporter(ModuleOp module, StringRef name, LoadedModel &model, const ImportOptions &options)
      : model(model), builder(OpBuilder::atBlockEnd(module.getBody())),
        function(
            func::FuncOp::create(builder, module.getLoc(), name, builder.getFunctionType({}, {}))),
        body(*function.addEntryBlock()), graph(builder, module.getLoc()), facts(graph),
        state{*this, options, model.variables, graph, facts, model.tensors, body} {
    builder.setInsertionPointToEnd(&body);
  }

  ImportedGraph import() {
    importMainGraph();
    finishFunction();

    ImportedGraph imported = {function, MaskDropouts()};
    recognizeMaskDropouts(state, [&](Operation *result, OpOperand &input) {
      imported.maskDropouts[origins.at(result)] =
          origins.at(input.getOwner())->input(int(input.getOperandNumber()));
    });
    warnAboutTrainingMode();
    return imported;
  }

  void trace(StringRef loss, UseTracer &uses) {
    tracer = &uses;
    importMainGraph();
    tracer->trace(lookUp(loss).getValues());
    function.erase();
  }

private:
  void importMainGraph() {
    scopes.emplace_back();
    for (const ModelInput &input : model.signature.inputs) {
      facts.reserveNames(getShape(input.type));
      define(input.name, asDeclared(input.name, body.addArgument(input.type, function.getLoc())));
    }
    importNodes(model.proto.graph());
    graph.location = function.getLoc();
  }

  Outputs importSubgraph(const onnx::GraphProto &subgraph, ArrayRef<OnnxValue> inputs) override {
    if (subgraph.input_size() < int(inputs.size()))
      refuse("its graph must have {0} inputs, but has {1}", inputs.size(), subgraph.input_size());
    scopes.emplace_back();
    llvm::scope_exit leave([&] { scopes.pop_back(); });
    for (const onnx::TensorProto &initializer : subgraph.initializer()) {
      ElementsAttr &value = subgraphInitializers[&initializer];
      if (!value) {
        onnx::TensorProto copy = initializer;
        value = model.tensors.take(copy).toAttribute();
      }
      define(initializer.name(), graph.create<ConstantOp>(value));
    }
    for (auto [formal, input] : llvm::zip(subgraph.input(), inputs))
      scopes.back()[formal.name()] = input;
    importNodes(subgraph);
    Outputs outputs;
    for (const onnx::ValueInfoProto &output : subgraph.output())
      outputs.push_back(lookUp(output.name()));
    return outputs;
  }

  SmallVector<StringRef> findSources(Value value) const override {
    llvm::SetVector<Value> sources;
    sources.insert(value);
    SmallVector<StringRef> names;
    for (size_t next = 0; next < sources.size(); ++next) {
      if (Operation *op = sources[next].getDefiningOp()) {
        sources.insert_range(op->getOperands());
        sources.insert_range(getCapturedValues(op));
      } else if (auto argument = cast<BlockArgument>(sources[next]);
                 argument.getOwner() == &body && isGraphTensor(argument.getType())) {
        names.push_back(model.signature.inputs[argument.getArgNumber()].name);
      }
    }
    return names;
  }

  OnnxValue asDeclared(StringRef name, Value input) const {
    if (!model.signature.sequences.contains(name))
      return input;
    if (getRank(input) == 0)
      refuse("the sequence {0} needs a first axis for its length", quote(name));
    return OnnxValue::stack(input);
  }

  void define(StringRef name, OnnxValue datum) {
    if ((scopes.size() == 1 && model.signature.constants.contains(name)) ||
        !scopes.back().try_emplace(name, std::move(datum)).second)
      refuse("the tensor {0} is defined twice", quote(name));
  }

  OnnxValue lookUp(StringRef name) {
    auto scope =
        llvm::find_if(llvm::reverse(scopes), [&](auto &own) { return own.contains(name); });
    OnnxValue datum =
        scope == scopes.rend() ? scopes.front()[name] = readInitializer(name) : scope->at(name);
    if (datum.tensor)
      datum.tensor = facts.resolve(datum.tensor);
    if (scope == scopes.rbegin())
      (*scope)[name] = datum;
    return datum;
  }

  /// Initializers appear where they are first used, which keeps the IR readable.
  OnnxValue readInitializer(StringRef name) {
    auto found = model.signature.constants.find(name);
    if (found == model.signature.constants.end())
      refuse("the tensor {0} is not an input, an initializer or any node's output", quote(name));
    const HostTensor &tensor = found->second;
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToEnd(&body);
    if (model.variables.kinds.contains(name))
      return graph.read(StateAttr::get(Role::Value, builder.getStringAttr(name)),
                        RankedTensorType::get(tensor.getShape(), tensor.getElementType()));
    Value constant = graph.constant(tensor);
    if (tracer)
      tracer->noteInitializer(constant, found->first());
    return asDeclared(name, constant);
  }

  void importNodes(const onnx::GraphProto &nodes) {
    llvm::SaveAndRestore location(graph.location);
    for (const onnx::NodeProto *node : sortNodes(nodes)) {
      // A function body's nodes speak for the node that it defines.
      if (!isExpanding)
        graph.location = getNodeLocation(builder.getContext(), getName(*node), node->op_type());
      try {
        importNode(*node);
      } catch (const AlreadyReported &) {
        throw;
      } catch (const std::exception &error) {
        emitRefusal(graph.location, error);
        throw AlreadyReported();
      }
    }
  }

  void importNode(const onnx::NodeProto &proto) {
    if (scopes.size() > 1 && ++nestedNodes > mostExpandedNodes)
      refuse(DiagnosticCode::LimitExceeded, "the model's loops expand to more than {0} nodes",
             mostExpandedNodes);
    const onnx::OpSchema *schema = findSchema(proto, model.opset);
    if (!schema)
      refuse(DiagnosticCode::UnsupportedOp, "its definition needs {0}, which is not supported",
             printable(proto.op_type()));
    checkAttributes(proto, *schema);
    schema->Verify(proto);
    auto inputs = llvm::map_to_vector(proto.input(), [&](const std::string &name) {
      return name.empty() ? OnnxValue() : lookUp(name);
    });
    checkNarrowInputs(proto, *schema, inputs);
    Converter convert = getConverter(proto);
    if (!convert) {
      llvm::SaveAndRestore expanding(isExpanding, true);
      std::string prefix = formatv("{0}##{1}/", proto.op_type(), expansions.size());
      return importNodes(expansions.emplace_back(
          instantiate(getFunctionBody(proto, *schema, inputs, model.opset), proto, prefix)));
    }

    Block &block = *builder.getBlock();
    Operation *previous = block.empty() ? nullptr : &block.back();
    Node node(proto, *schema, inputs, state);
    Outputs outputs = convert(node);
    if (isStopGradient(proto) && !state.options.loss.empty() &&
        outputs[0].kind == OnnxValue::Tensor && isWideFloat(outputs[0].tensor.getType()))
      outputs[0].tensor = graph.create<DetachOp>(outputs[0].tensor);
    OpBuilder::InsertionGuard guard(builder);
    for (Operation &op :
         llvm::make_range(previous ? ++previous->getIterator() : block.begin(), block.end())) {
      if (op.getLoc() == graph.location) {
        origins[&op] = &proto;
        if (tracer)
          UseTracer::noteSettings(&op, node.getSettings());
        checkAndFold(op, outputs);
      }
    }
    for (auto [position, name] : llvm::enumerate(proto.output())) {
      if (name.empty())
        continue;
      if (position >= outputs.size())
        refuse(DiagnosticCode::UnsupportedFeature, "its output {0} is not supported", quote(name));
      define(name, outputs[position]);
    }
  }

  /// Verifies an op, and replaces it with its result if it only computes shapes.
  void checkAndFold(Operation &op, Outputs &outputs) {
    for (Value result : op.getResults()) {
      checkShape(getShape(result), getElementType(result));
      for (const Dim &size : getShape(result))
        facts.noteSize(size);
    }
    // MLIR's own verifier would check dominance, which a body lacks until it is part of its loop.
    auto verify = [](Operation *inner) -> WalkResult {
      return failure(failed(inner->getName().verifyInvariants(inner)) ||
                     failed(inner->getName().verifyRegionInvariants(inner)));
    };
    if (op.walk(verify).wasInterrupted())
      throw AlreadyReported();
    builder.setInsertionPoint(&op);
    if (Value folded = foldShapeArithmetic(&op, graph, facts)) {
      if (tracer)
        tracer->noteFold(folded, op.getResult(0));
      op.getResult(0).replaceAllUsesWith(folded);
      for (OnnxValue &output : outputs)
        llvm::replace(output.getValues(), Value(op.getResult(0)), folded);
    }
  }

  /// A module gives only tensors, so each of a list is an output, as in `boxes[0]`.
  void addResults(StringRef name, SmallVector<Result> &results) {
    OnnxValue datum = lookUp(name);
    if (datum.tensor)
      results.push_back(Result::named(datum.tensor, name));
    else if (datum.items.empty())
      results.push_back(
          Result::named(graph.filled(0, {0}, builder.getF32Type()), name.str() + "[]"));
    for (auto [position, item] : llvm::enumerate(datum.items))
      results.push_back(Result::named(item, formatv("{0}[{1}]", name, position).str()));
  }

  void finishFunction() {
    SmallVector<Result> results;
    for (const onnx::ValueInfoProto &output : model.proto.graph().output())
      addResults(output.name(), results);
    for (auto [name, value] : state.pendingStatistics)
      results.push_back(
          Result::written(value, StateAttr::get(Role::Pending, builder.getStringAttr(name))));
    setResults(function, results);
    eraseDeadOps(body);

    SmallVector<DictionaryAttr> arguments(body.getNumArguments());
    for (auto [attributes, input] : llvm::zip(arguments, model.signature.inputs)) {
      NamedAttrList list(builder.getNamedAttr(nameAttrName, builder.getStringAttr(input.name)));
      if (input.defaultValue)
        list.append(defaultAttrName, input.defaultValue->toAttribute());
      attributes = list.getDictionary(builder.getContext());
    }
    function.setAllArgAttrs(arguments);
  }

  void warnAboutTrainingMode() const {
    for (const auto &[kind, nodes] : state.leftInTraining)
      emitWarning(nodes.front()) << DiagnosticCode::ActiveInInference << "the file leaves this "
                                 << kind
                                 << (nodes.size() > 1
                                         ? formatv(" and {0} more", nodes.size() - 1).str()
                                         : "")
                                 << " in training mode, so results depend on "
                                 << (kind == "dropout" ? "the seed" : "the rest of the batch")
                                 << "; " << FixIt(OptionId::mode, "inference") << " turns that off";
  }

  LoadedModel &model;
  OpBuilder builder;
  func::FuncOp function;
  Block &body;
  GraphBuilder graph;
  ShapeFacts facts;
  ImportState state;
  std::deque<llvm::StringMap<OnnxValue>> scopes; ///< The model's graph, and then each subgraph.
  DenseMap<const onnx::TensorProto *, ElementsAttr> subgraphInitializers;
  std::deque<onnx::GraphProto> expansions;
  UseTracer *tracer = nullptr; ///< Null unless this is a trial import.
  bool isExpanding = false;
  int64_t nestedNodes = 0;
  DenseMap<Operation *, const onnx::NodeProto *> origins;
};

} // namespace

LoadedModel::LoadedModel(MLIRContext *context, const OnnxSource &source,
                         const ImportOptions &options)
    : proto(parseModel(source.contents, source.syntax)), opset(getOpset(proto)),
      tensors(context, source.folder) {
  if (proto.graph().output().empty())
    refuse("the model has no outputs");
  inlineLocalFunctions(proto, opset);
  tidy(*proto.mutable_graph(), tensors);
  refuseMissingOps(proto.graph(), opset);
  signature = readSignature(context, proto, tensors, options);
}

ImportedGraph importGraph(ModuleOp module, StringRef name, LoadedModel &model,
                          const ImportOptions &options) {
  return GraphImporter(module, name, model, options).import();
}

void traceGraph(ModuleOp module, LoadedModel &model, const ImportOptions &options, StringRef loss,
                UseTracer &tracer) {
  GraphImporter(module, forwardName, model, options).trace(loss, tracer);
}

} // namespace dropforge
