#include "lib/Onnx/GraphImporter.h"

#include "lib/Onnx/Converters.h"
#include "lib/Onnx/MaskDropout.h"
#include "lib/Onnx/ModelFile.h"
#include "lib/Onnx/ShapeArithmetic.h"
#include "mlir/IR/Verifier.h"

#include <onnx/defs/schema.h>

namespace dropforge {
namespace {

class GraphImporter {
public:
  GraphImporter(ModuleOp module, StringRef name, LoadedModel &model, const ImportOptions &options)
      : model(model), builder(OpBuilder::atBlockEnd(module.getBody())),
        function(
            func::FuncOp::create(builder, module.getLoc(), name, builder.getFunctionType({}, {}))),
        body(*function.addEntryBlock()), graph(builder, module.getLoc()), facts(graph),
        state{options, model.variables, graph, facts, model.tensors, body} {
    builder.setInsertionPointToEnd(&body);
  }

  ImportedGraph import() {
    for (const ModelInput &input : model.signature.inputs)
      define(input.name, body.addArgument(input.type, function.getLoc()));
    for (const onnx::NodeProto *node : sortNodes(model.proto.graph())) {
      graph.location = getNodeLocation(builder.getContext(), getName(*node), node->op_type());
      try {
        importNode(*node);
      } catch (const AlreadyReported &) {
        throw;
      } catch (const std::exception &error) {
        emitError(graph.location, StringRef(error.what()));
        throw AlreadyReported();
      }
    }
    graph.location = function.getLoc();
    finishFunction();

    ImportedGraph imported = {function, {}};
    recognizeMaskDropouts(state, [&](Operation *result, OpOperand &input) {
      imported.maskDropouts[origins.at(result)->output(0)] =
          origins.at(input.getOwner())->input(int(input.getOperandNumber()));
    });
    warnAboutTrainingMode();
    return imported;
  }

private:
  void define(StringRef name, Value value) {
    if (model.signature.constants.contains(name) || !values.try_emplace(name, value).second)
      refuse("the tensor {0} is defined twice", quote(name));
  }

  Value lookUp(StringRef name) {
    Value &value = values[name];
    if (!value)
      value = readInitializer(name);
    return value = facts.resolve(value);
  }

  /// Initializers appear where they are first used, which keeps the IR readable.
  Value readInitializer(StringRef name) {
    auto found = model.signature.constants.find(name);
    if (state.sequences.contains(name))
      refuse("{0} is a sequence, which only SequenceAt can read", quote(name));
    if (found == model.signature.constants.end())
      refuse("the tensor {0} is not an input, an initializer or any node's output", quote(name));
    const HostTensor &tensor = found->second;
    if (!model.variables.kinds.contains(name))
      return graph.constant(tensor);
    return graph.read(StateAttr::get(Role::Value, builder.getStringAttr(name)),
                      RankedTensorType::get(tensor.getShape(), tensor.getElementType()));
  }

  void importNode(const onnx::NodeProto &proto) {
    const onnx::OpSchema &schema = *findSchema(proto, model.opset);
    schema.Verify(proto);
    auto inputs = llvm::map_to_vector(proto.input(), [&](const std::string &name) {
      bool isSequence = proto.op_type() == "SequenceAt" && state.sequences.contains(name);
      return name.empty() || isSequence ? Value() : lookUp(name);
    });

    Operation *previous = body.empty() ? nullptr : &body.back();
    Node node(proto, schema, std::move(inputs), state);
    Outputs outputs = getConverter(proto)(node);
    OpBuilder::InsertionGuard guard(builder);
    for (Operation &op :
         llvm::make_range(previous ? ++previous->getIterator() : body.begin(), body.end())) {
      origins[&op] = &proto;
      checkAndFold(op, outputs);
    }

    if (proto.op_type() == "SplitToSequence") {
      state.sequences[proto.output(0)] = outputs;
      return;
    }
    for (auto [position, name] : llvm::enumerate(proto.output())) {
      if (name.empty())
        continue;
      if (position >= outputs.size())
        refuse("its output {0} is not supported", quote(name));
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
    if (failed(verify(&op)))
      throw AlreadyReported();
    builder.setInsertionPoint(&op);
    if (Value folded = foldShapeArithmetic(&op, graph, facts)) {
      op.getResult(0).replaceAllUsesWith(folded);
      llvm::replace(outputs, Value(op.getResult(0)), folded);
    }
  }

  void finishFunction() {
    SmallVector<Result> results;
    for (const onnx::ValueInfoProto &output : model.proto.graph().output())
      results.push_back(Result::named(lookUp(output.name()), output.name()));
    for (auto [name, value] : state.freshStatistics)
      results.push_back(
          Result::written(value, StateAttr::get(Role::Fresh, builder.getStringAttr(name))));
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
      emitWarning(nodes.front()) << "the file leaves this " << kind
                                 << (nodes.size() > 1
                                         ? formatv(" and {0} more", nodes.size() - 1).str()
                                         : "")
                                 << " in training mode, so results depend on "
                                 << (kind == "dropout" ? "the seed" : "the rest of the batch")
                                 << "; --mode=inference turns that off";
  }

  LoadedModel &model;
  OpBuilder builder;
  func::FuncOp function;
  Block &body;
  GraphBuilder graph;
  ShapeFacts facts;
  ImportState state;
  llvm::StringMap<Value> values;
  DenseMap<Operation *, const onnx::NodeProto *> origins;
};

} // namespace

LoadedModel::LoadedModel(MLIRContext *context, const OnnxSource &source,
                         const ImportOptions &options)
    : proto(parseModel(source.contents, source.syntax)), opset(getOpset(proto)),
      tensors(context, source.folder) {
  refuseMissingOps(proto.graph(), opset);
  signature = readSignature(context, proto, tensors, options);
  if (proto.graph().output().empty())
    refuse("the model has no outputs");
}

ImportedGraph importGraph(ModuleOp module, StringRef name, LoadedModel &model,
                          const ImportOptions &options) {
  return GraphImporter(module, name, model, options).import();
}

} // namespace dropforge
