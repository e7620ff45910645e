// The walk over a model's graph.

#include "dropforge/Onnx/Import.h"

#include "lib/Onnx/MaskDropout.h"
#include "lib/Onnx/ModelFile.h"
#include "lib/Onnx/Node.h"
#include "lib/Onnx/ShapeArithmetic.h"
#include "lib/Onnx/Signature.h"
#include "mlir/IR/Verifier.h"

#include <onnx/defs/schema.h>

namespace dropforge {
namespace {

/// Ops from before this opset are accepted only if it left them unchanged, or are Dropout.
constexpr int oldestOpset = 7;

ConverterTable buildConverterTable() {
  ConverterTable table;
  addElementwiseConverters(table);
  addIndexingConverters(table);
  addLayerConverters(table);
  addRandomConverters(table);
  addShapeConverters(table);
  addWindowConverters(table);
  return table;
}

/// Thrown after a verifier has emitted the diagnostic.
struct AlreadyReported : std::exception {};

class Importer {
public:
  Importer(ModuleOp module, std::optional<StringRef> folder, const ImportOptions &options)
      : module(module), builder(OpBuilder::atBlockEnd(module.getBody())),
        main(func::FuncOp::create(builder, module.getLoc(), mainName,
                                  builder.getFunctionType({}, {}))),
        body(*main.addEntryBlock()), graph(builder, module.getLoc()), facts(graph),
        tensors(module.getContext(), folder), state{options, graph, facts, tensors, body} {
    builder.setInsertionPointToEnd(&body);
  }

  /// Where the importer is, for a refusal.
  Location getLocation() const { return graph.location; }

  void import(onnx::ModelProto model) {
    module->setAttr(modeAttrName,
                    builder.getAttr<ModeAttr>(state.options.mode == ModeOption::Training
                                                  ? Mode::Training
                                                  : Mode::Inference));
    opset = getOpset(model);
    refuseMissingOps(model.graph());
    signature = readSignature(module.getContext(), model, tensors, state.options);
    for (const ModelInput &input : signature.inputs)
      define(input.name, body.addArgument(input.type, module.getLoc()));
    for (onnx::NodeProto *node : sortNodes(*model.mutable_graph()))
      importNode(*node);
    graph.location = module.getLoc();
    finishFunction(model.graph());
    recognizeMaskDropouts(state);
    warnAboutTrainingMode();
  }

private:
  /// Null if the node's form of its op is not supported.
  const onnx::OpSchema *findSchema(const onnx::NodeProto &node) const {
    if (!isDefaultDomain(node.domain()) || !converters.contains(node.op_type()))
      return nullptr;
    const onnx::OpSchema *schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset);
    bool isOutdated = opset < oldestOpset && node.op_type() != "Dropout" &&
                      schema != onnx::OpSchemaRegistry::Schema(node.op_type(), oldestOpset);
    return isOutdated ? nullptr : schema;
  }

  void collectMissingOps(const onnx::GraphProto &proto,
                         std::map<std::string, SmallVector<StringRef>> &missing) const {
    for (const onnx::NodeProto &node : proto.node()) {
      if (!findSchema(node)) {
        std::string op = printable(node.op_type());
        if (!isDefaultDomain(node.domain()))
          op.insert(0, printable(node.domain()) + ".");
        else if (converters.contains(node.op_type()))
          op += " at opset " + std::to_string(opset);
        missing[op].push_back(getName(node));
      }
      for (const onnx::AttributeProto &attribute : node.attribute())
        if (attribute.has_g())
          collectMissingOps(attribute.g(), missing);
    }
  }

  void refuseMissingOps(const onnx::GraphProto &proto) const {
    std::map<std::string, SmallVector<StringRef>> missing;
    collectMissingOps(proto, missing);
    std::string list;
    for (const auto &[op, nodes] : missing) {
      list += "\n  " + op + ": node " + quote(nodes.front());
      if (nodes.size() > 1)
        list += formatv(" and {0} more", nodes.size() - 1);
    }
    if (!missing.empty())
      refuse("the model uses {0} unsupported op{1}:{2}", missing.size(),
             missing.size() == 1 ? "" : "s", list);
  }

  void define(StringRef name, Value value) {
    if (signature.constants.contains(name) || !values.try_emplace(name, value).second)
      refuse("the tensor {0} is defined twice", quote(name));
  }

  Value lookUp(StringRef name) {
    // Constants appear where they are first used, which keeps the IR readable.
    if (auto constant = signature.constants.find(name); constant != signature.constants.end()) {
      values[name] = graph.constant(constant->second);
      signature.constants.erase(constant);
    }
    Value &value = values[name];
    if (!value)
      refuse("the tensor {0} is not an input, an initializer or any node's output", quote(name));
    return value = facts.resolve(value);
  }

  void importNode(onnx::NodeProto &proto) {
    graph.location = getNodeLocation(module.getContext(), getName(proto), proto.op_type());
    const onnx::OpSchema &schema = *findSchema(proto);
    schema.Verify(proto);
    auto inputs = llvm::map_to_vector(proto.input(), [&](const std::string &name) {
      return name.empty() ? Value() : lookUp(name);
    });

    Operation *previous = body.empty() ? nullptr : &body.back();
    Node node(proto, schema, std::move(inputs), state);
    Outputs outputs = converters.at(proto.op_type())(node);
    checkAndFold(previous ? ++previous->getIterator() : body.begin(), outputs);

    for (auto [position, name] : llvm::enumerate(proto.output())) {
      if (name.empty())
        continue;
      if (position >= outputs.size())
        refuse("its output {0} is not supported", quote(name));
      define(name, outputs[position]);
    }
  }

  /// Verifies a node's ops, and replaces those that only compute shapes with their results.
  void checkAndFold(Block::iterator first, Outputs &outputs) {
    OpBuilder::InsertionGuard guard(builder);
    for (Operation &op : llvm::make_range(first, body.end())) {
      for (Value result : op.getResults()) {
        checkShape(getShape(result), getElementType(result));
        for (const Dim &size : getShape(result))
          facts.noteSize(size);
      }
      if (failed(verify(&op, /*verifyRecursively=*/false)))
        throw AlreadyReported();
      builder.setInsertionPoint(&op);
      if (Value folded = foldShapeArithmetic(&op, graph, facts)) {
        op.getResult(0).replaceAllUsesWith(folded);
        llvm::replace(outputs, Value(op.getResult(0)), folded);
      }
    }
  }

  void finishFunction(const onnx::GraphProto &proto) {
    if (proto.output().empty())
      refuse("the model has no outputs");
    auto results = llvm::map_to_vector(
        proto.output(), [&](const onnx::ValueInfoProto &output) { return lookUp(output.name()); });
    func::ReturnOp::create(builder, graph.location, results);
    main.setType(builder.getFunctionType(body.getArgumentTypes(), ValueRange(results).getTypes()));
    eraseDeadOps(body);

    auto getNameAttr = [&](StringRef name) {
      return builder.getNamedAttr(nameAttrName, builder.getStringAttr(name));
    };
    SmallVector<DictionaryAttr> arguments(body.getNumArguments());
    SmallVector<StringRef> optional;
    for (auto [attributes, input] : llvm::zip(arguments, signature.inputs)) {
      NamedAttrList list(getNameAttr(input.name));
      if (input.defaultValue) {
        list.append(defaultAttrName, input.defaultValue->toAttribute());
        optional.push_back(input.name);
      }
      attributes = list.getDictionary(module.getContext());
    }
    main.setAllArgAttrs(arguments);
    main.setAllResultAttrs(llvm::map_to_vector(proto.output(), [&](const auto &output) {
      return builder.getDictionaryAttr(getNameAttr(output.name()));
    }));
    if (!optional.empty())
      emitWarning(graph.location) << "the file lists " << optional.size()
                                  << " of its weights as inputs, such as "
                                  << quote(optional.front())
                                  << ", so they cannot be folded or packed, which costs speed; "
                                  << "--fix-defaults makes them constants";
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

  ModuleOp module;
  OpBuilder builder;
  func::FuncOp main;
  Block &body;
  GraphBuilder graph;
  ShapeFacts facts;
  TensorReader tensors;
  ImportState state;
  const ConverterTable converters = buildConverterTable();
  int opset = 0;
  Signature signature;
  llvm::StringMap<Value> values;
};

} // namespace

OwningOpRef<ModuleOp> importOnnx(MLIRContext &context, StringRef contents, OnnxSyntax syntax,
                                 std::optional<StringRef> folder, const ImportOptions &options) {
  context.loadDialect<DropforgeDialect, func::FuncDialect>();
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
  Importer importer(*module, folder, options);
  try {
    importer.import(parseModel(contents, syntax));
  } catch (const AlreadyReported &) {
    return nullptr;
  } catch (const std::exception &error) {
    emitError(importer.getLocation(), StringRef(error.what()));
    return nullptr;
  }
  return module;
}

} // namespace dropforge
