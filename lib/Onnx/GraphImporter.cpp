#include "lib/Onnx/GraphImporter.h"

#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Random.h"
#include "dropforge/IR/Ops/Sources.h"
#include "lib/Onnx/File/GraphUtils.h"
#include "lib/Onnx/File/InlineFunctions.h"
#include "lib/Onnx/Node.h"
#include "lib/Onnx/OpRegistry.h"
#include "lib/Onnx/OutputTensors.h"
#include "lib/Onnx/Schema.h"
#include "lib/Onnx/Shapes/ShapeArithmetic.h"
#include "lib/Onnx/Training/BufferUpdate.h"
#include "lib/Onnx/Training/MaskDropout.h"
#include "llvm/Support/SaveAndRestore.h"

#include <deque>

namespace dropforge {
namespace {

/// ONNX has no op that stops a gradient, so the export of a PyTorch module writes `detach` as an
/// Identity with this mark. Other tools ignore the mark.
bool isStopGradient(const onnx::NodeProto &node) {
  return isOnnxOp(node, "Identity") && findMetadata(node, "dropforge.stop_gradient");
}

/// Builds one function from a model's graph.
class GraphImporter : NodeImporter {
public:
  GraphImporter(ModuleOp module, StringRef name, LoadedModel &model, const ImportOptions &options,
                Variant &variant)
      : model(model), builder(OpBuilder::atBlockEnd(module.getBody())),
        function(
            func::FuncOp::create(builder, module.getLoc(), name, builder.getFunctionType({}, {}))),
        owner(function), body(*function.addEntryBlock()), graph(builder, module.getLoc()),
        facts(graph, variant),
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
    facts.variant.separatesNamesakes = llvm::any_of(model.signature.namesakes, [&](auto &pair) {
      return facts.variant.isGeneral && facts.resolve(pair.first) != facts.resolve(pair.second);
    });
    owner.release();
    return imported;
  }

  void trace(StringRef loss, UseTracer &uses) {
    tracer = &uses;
    importMainGraph();
    tracer->trace(lookUp(loss).getValues());
  }

private:
  void importMainGraph() {
    scopes.emplace_back();
    for (const ModelInput &input : model.signature.inputs) {
      // All variants share one table of symbols, so each avoids the names of the others' inputs.
      facts.reserveNames(getShape(input.generalType));
      Type type = facts.variant.isGeneral ? input.generalType : input.type;
      define(input.name, asDeclared(input.name, body.addArgument(type, function.getLoc())));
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

  std::vector<std::string> findDimensions(const Dim &size) const override {
    std::vector<std::string> names;
    size.forEachVariable([&](const Atom &symbol) {
      auto found = model.signature.namesakes.find(Dim::symbol(symbol.name));
      names.push_back(found == model.signature.namesakes.end() ? symbol.name
                                                               : found->second.getAsAtom()->name);
    });
    return names;
  }

  /// Returns the graph input `name` as a stack if the file declares it as a sequence.
  OnnxValue asDeclared(StringRef name, Value input) const {
    if (!model.signature.sequences.contains(name))
      return input;
    if (getRank(input) == 0)
      refuse("the sequence {0} needs a first axis for its length", quote(name));
    return OnnxValue::stack(input);
  }

  /// Binds `name` in the innermost scope.
  void define(StringRef name, OnnxValue value) {
    if ((scopes.size() == 1 && model.signature.constants.contains(name)) ||
        !scopes.back().try_emplace(name, std::move(value)).second)
      refuse("the tensor {0} is defined twice", quote(name));
  }

  /// Returns the value of `name`, with its sizes resolved by the current shape facts.
  OnnxValue lookUp(StringRef name) {
    auto scope =
        llvm::find_if(llvm::reverse(scopes), [&](auto &own) { return own.contains(name); });
    OnnxValue value =
        scope == scopes.rend() ? scopes.front()[name] = readInitializer(name) : scope->at(name);
    if (value.tensor)
      for (Value *place : value.getPlaces())
        *place = facts.resolve(*place);
    // The resolved value is remembered only in the innermost scope. For a name of an outer one, it
    // was built inside a subgraph, from facts that hold only there.
    if (scope == scopes.rbegin())
      (*scope)[name] = value;
    return value;
  }

  /// Builds an initializer's constant, or the read of its variable. That happens at its first use,
  /// which keeps the IR readable, and always in the function's own block, where all nodes can see
  /// it.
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
      // The nodes of a schema's function body keep the location of the node that they replace,
      // since the user has never seen them.
      if (!isInFunctionBody)
        graph.location = getNodeLocation(builder.getContext(), getName(*node), node->op_type());
      try {
        importNode(*node);
        if (!isInFunctionBody)
          model.insertedDropouts.insertAfter(*node, scopes.back(), state);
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
    auto found = OpRegistry::get().lookUp(proto, opsets);
    // `refuseMissingOps` has passed the file's own nodes, so this one is of a function body.
    if (const auto *missing = std::get_if<MissingOp>(&found))
      refuse(missing->code, "its definition needs {0}, which is not supported",
             missing->description);
    const auto &op = std::get<SupportedOp>(found);
    checkNode(proto, *op.schema);
    auto inputs = llvm::map_to_vector(proto.input(), [&](const std::string &name) {
      return name.empty() ? OnnxValue() : lookUp(name);
    });
    checkNarrowInputs(proto, *op.schema, inputs);
    if (op.convert == inlineFunctionBody)
      return importFunctionBody(proto, *op.schema, inputs);

    Outputs outputs = convertNode(proto, op, inputs);
    for (auto [position, name] : llvm::enumerate(proto.output())) {
      if (name.empty())
        continue;
      if (position >= outputs.size())
        refuse(DiagnosticCode::UnsupportedFeature, "its output {0} is not supported", quote(name));
      define(name, outputs[position]);
    }
  }

  /// Imports the function body that `schema` has for a node, in the node's place.
  void importFunctionBody(const onnx::NodeProto &proto, const onnx::OpSchema &schema,
                          ArrayRef<OnnxValue> inputs) {
    onnx::FunctionProto definition =
        getFunctionBody(proto, schema, inputs, int(opsets.find(proto.domain()).value_or(0)));
    llvm::SaveAndRestore inFunctionBody(isInFunctionBody, true);
    llvm::SaveAndRestore outerOpsets(opsets);
    opsets.addMissing(Opsets(definition));
    std::string prefix = formatv("{0}##{1}/", proto.op_type(), functionBodies.size());
    importNodes(
        functionBodies.emplace_back(instantiateFunction(std::move(definition), proto, prefix)));
  }

  /// Runs a node's converter, and then verifies and folds the ops that it built.
  Outputs convertNode(const onnx::NodeProto &proto, const SupportedOp &op,
                      SmallVector<OnnxValue> inputs) {
    Block &block = *builder.getBlock();
    Operation *previous = block.empty() ? nullptr : &block.back();
    Node node(proto, op, std::move(inputs), state);
    Outputs outputs = findUpdatedBuffer(proto) ? convertBufferUpdate(node) : op.convert(node);
    if (isStopGradient(proto) &&
        (!state.options.loss.empty() || !state.options.differentiate.empty()) &&
        outputs[0].kind == OnnxValue::Tensor && isWideFloat(outputs[0].tensor.getType()))
      outputs[0].tensor = graph.create<DetachOp>(outputs[0].tensor);

    // A converter checks shapes and attributes itself, but leaves it to the ops' verifiers to
    // reject element types. Their errors get that code here, on the way to the next handler.
    mlir::ScopedDiagnosticHandler addCode(builder.getContext(), [](Diagnostic &diagnostic) {
      diagnostic << DiagnosticCode::UnsupportedType;
      return failure();
    });
    OpBuilder::InsertionGuard guard(builder);
    for (Operation &built :
         llvm::make_range(previous ? ++previous->getIterator() : block.begin(), block.end())) {
      // An op with another location is of a subgraph that was imported in place, and is done.
      if (built.getLoc() != graph.location)
        continue;
      origins[&built] = &proto;
      if (tracer)
        UseTracer::noteSettings(&built, node.getSettings());
      verifyAndFold(built, outputs);
    }
    return outputs;
  }

  /// Verifies a new op. If it only computes shapes, replaces its uses, and its place in `outputs`,
  /// with its folded result. The op itself stays until dead ops are erased.
  void verifyAndFold(Operation &op, Outputs &outputs) {
    for (Value result : op.getResults()) {
      checkShape(getShape(result), getElementType(result));
      for (const Dim &size : getShape(result))
        facts.noteNonNegative(size);
    }
    // `mlir::verify` would also check dominance, which fails in a body that is not yet attached to
    // its loop.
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
        for (Value *place : output.getPlaces())
          if (*place == op.getResult(0))
            *place = folded;
    }
  }

  /// Adds the function's results, and the attributes of its arguments.
  void finishFunction() {
    SmallVector<Result> results;
    for (const onnx::ValueInfoProto &output : model.proto.graph().output())
      results.append(toResults(graph, output.name(), lookUp(output.name())));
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
    for (const auto &[kind, nodes] : state.leftInTrainingMode)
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
  /// The model's opsets, and in a function body those of the domains that only it imports.
  Opsets opsets = model.opsets;
  OpBuilder builder;
  func::FuncOp function;
  /// Erases the function, unless the import succeeds.
  OwningOpRef<func::FuncOp> owner;
  Block &body;
  GraphBuilder graph;
  ShapeFacts facts;
  ImportState state;
  /// The names that are in scope: the main graph's, and then those of each open subgraph.
  std::deque<llvm::StringMap<OnnxValue>> scopes;
  /// A subgraph may be imported many times, and its copies share these constants.
  DenseMap<const onnx::TensorProto *, ElementsAttr> subgraphInitializers;
  /// The inlined function bodies, which `origins` points into.
  std::deque<onnx::GraphProto> functionBodies;
  UseTracer *tracer = nullptr; ///< Null unless this is a trial import.
  bool isInFunctionBody = false;
  /// How many nodes of subgraphs have been imported, counting each copy.
  int64_t nestedNodes = 0;
  /// The node that each op was built for.
  DenseMap<Operation *, const onnx::NodeProto *> origins;
};

} // namespace

ImportedGraph importGraph(ModuleOp module, StringRef name, LoadedModel &model,
                          const ImportOptions &options, Variant &variant) {
  return GraphImporter(module, name, model, options, variant).import();
}

ImportedGraph importForInference(ModuleOp module, LoadedModel &model) {
  ImportOptions options;
  options.mode = ModeOption::Inference;
  Variant variant = model.onlyVariant;
  ImportedGraph main = importGraph(module, mainName, model, options, variant);
  IRRewriter rewriter(module.getContext());
  main.function.walk([&](DropoutOp dropout) { dropout.eliminate(rewriter); });
  eraseDeadOps(main.function.front());
  return main;
}

void traceGraph(ModuleOp module, LoadedModel &model, const ImportOptions &options, StringRef loss,
                UseTracer &tracer) {
  Variant variant = model.onlyVariant;
  GraphImporter(module, forwardName, model, options, variant).trace(loss, tracer);
}

} // namespace dropforge
