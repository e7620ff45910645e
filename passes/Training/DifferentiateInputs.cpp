// Turns `@main` into the forward or the backward half of a function for another framework's
// autograd.

#include "dropforge/IR/Autograd.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "dropforge/Passes/Training.h"
#include "mlir/IR/IRMapping.h"
#include "passes/Training/JointGraph.h"
#include "passes/Training/SavedTensors.h"

#include <map>

namespace dropforge {

#define GEN_PASS_DEF_DIFFERENTIATEINPUTS
#include "dropforge/Passes/Training.h.inc"

namespace {

/// Leaves the forward pass in `main`, whose first `inputCount` arguments are the model's own.
void keepForward(func::FuncOp main, unsigned inputCount, const JointGraph &joint,
                 const SavedTensors &tensors) {
  Block &body = main.front();
  auto builder = OpBuilder::atBlockTerminator(&body);
  GraphBuilder graph(builder, main.getLoc());
  SmallVector<Result> results = joint.outputs;
  for (Value value : tensors.saved)
    if (!llvm::is_contained(llvm::map_range(joint.outputs, std::mem_fn(&Result::value)), value))
      results.push_back(Result::named(value, joint.names.at(value)));
  for (auto [index, symbol] : llvm::enumerate(joint.inputSymbols))
    results.push_back(Result::named(graph.filled(0, {0, symbol}, builder.getF32Type()),
                                    JointGraph::nameCarrier(index)));
  if (auto count = int64_t(joint.boundSymbols.size()))
    results.push_back(Result::named(graph.dims(joint.boundSymbols, {count}, builder.getI64Type()),
                                    JointGraph::boundSymbolsName));
  body.getTerminator()->erase();
  for (Operation *op : llvm::reverse(joint.backward))
    op->erase();
  body.eraseArguments(inputCount, body.getNumArguments() - inputCount);
  setResults(main, results);
}

/// Builds the backward pass as a new function, whose arguments are all that it reads.
class BackwardBuilder {
public:
  BackwardBuilder(func::FuncOp main, const JointGraph &joint)
      : main(main), joint(joint), builder(main), graph(builder, main.getLoc()),
        function(func::FuncOp::create(builder, main.getLoc(), mainName,
                                      builder.getFunctionType({}, {}))) {
    builder.setInsertionPointToEnd(function.addEntryBlock());
  }

  void build(const SavedTensors &tensors) {
    receiveSymbols();
    Value key;
    for (BlockArgument input : tensors.inputs)
      if (isa<KeyType>(input.getType()))
        key = input;
      else
        receive(input);
    for (Value value : tensors.saved)
      receive(value);
    if (key) {
      copies.map(key, function.front().addArgument(key.getType(), key.getLoc()));
      attributes.push_back(builder.getDictionaryAttr({}));
    }

    // Views rely on the shape checks, and nothing forces a caller to pass sizes that met them.
    for (Operation *check : llvm::make_filter_range(joint.forward, llvm::IsaPred<RequireOp>))
      builder.clone(*check);
    auto clone = [&](Operation *op) { return builder.clone(*op, copies); };
    auto recomputed = llvm::map_to_vector(tensors.recomputed, clone);
    for (Operation *op : joint.backward)
      clone(op);
    SmallVector<Result> results = joint.inputGradients;
    for (Result &result : results)
      result.value = copies.lookup(result.value);
    setResults(function, results);
    function.setAllArgAttrs(attributes);
    for (Operation *op : llvm::reverse(recomputed))
      sinkToFirstReader(op);
    main.erase();
  }

private:
  Value addArgument(StringRef name, ArrayRef<Dim> shape, Type elementType) {
    attributes.push_back(
        builder.getDictionaryAttr(builder.getNamedAttr(nameAttrName, builder.getStringAttr(name))));
    return function.front().addArgument(getTensorType(shape, elementType), main.getLoc());
  }

  DimsAttr pair(const Dim &lhs, const Dim &rhs) {
    return DimsAttr::get(builder.getContext(), {lhs, rhs});
  }

  void receiveSymbols() {
    for (auto [index, symbol] : llvm::enumerate(joint.inputSymbols))
      addArgument(JointGraph::nameCarrier(index), {0, symbol}, builder.getF32Type());
    if (joint.boundSymbols.empty())
      return;
    Value sizes = addArgument(JointGraph::boundSymbolsName, {int64_t(joint.boundSymbols.size())},
                              builder.getI64Type());
    for (auto [index, symbol] : llvm::enumerate(joint.boundSymbols))
      BindOp::create(builder, main.getLoc(), pair(symbol, int64_t(index)), sizes);
  }

  /// An argument's size must be a number or a symbol. Any other `size` gets a new symbol to stand
  /// for it, and a check that the two are equal.
  Dim toArgumentSize(const Dim &size) {
    if (size.isStatic() || llvm::is_contained(joint.inputSymbols, size))
      return size;
    auto [entry, isNew] =
        standIns.try_emplace(size, Dim::symbol("saved.axis" + std::to_string(standIns.size())));
    if (isNew)
      RequireOp::create(builder, main.getLoc(), Predicate::Eq, pair(entry->second, size),
                        "the sizes must be those of the forward pass");
    return entry->second;
  }

  /// Makes a value of the joint graph an argument.
  void receive(Value value) {
    Shape shape = getShape(value);
    auto sizes = llvm::map_to_vector(shape, [&](const Dim &size) { return toArgumentSize(size); });
    copies.map(value, graph.rebind(addArgument(joint.names.at(value), sizes, getElementType(value)),
                                   shape));
  }

  /// Shortens the life of a recomputed value.
  void sinkToFirstReader(Operation *op) {
    Block &body = function.front();
    Operation *first = body.getTerminator();
    for (Operation *user : op->getUsers())
      if (Operation *reader = body.findAncestorOpInBlock(*user); reader->isBeforeInBlock(first))
        first = reader;
    op->moveBefore(first);
  }

  func::FuncOp main;
  const JointGraph &joint;
  OpBuilder builder;
  GraphBuilder graph;
  func::FuncOp function;
  SmallVector<DictionaryAttr> attributes; ///< Of each argument.
  mlir::IRMapping copies;
  std::map<Dim, Dim> standIns;
};

/// Removes the attribute `name` from `module`, and returns the positions among `types` that it has.
FailureOr<ArrayRef<int64_t>> takePositions(ModuleOp module, StringRef name, ArrayRef<Type> types) {
  auto positions = dyn_cast_or_null<mlir::DenseI64ArrayAttr>(module->removeAttr(name));
  auto isFloatTensor = [&](int64_t position) {
    return size_t(position) < types.size() && isWideFloat(types[position]);
  };
  if (!positions || positions.empty() || !llvm::all_of(positions.asArrayRef(), isFloatTensor))
    return emitError(module.getLoc())
           << "'" << name << "' must list the positions of one or more float tensors of '@main'";
  return positions.asArrayRef();
}

struct DifferentiateInputs : impl::DifferentiateInputsBase<DifferentiateInputs> {
  void runOnOperation() override {
    if (getOperation()->hasAttr(directionAttrName) && failed(split(getOperation())))
      signalPassFailure();
  }

  LogicalResult split(ModuleOp module) {
    auto direction = dyn_cast<StringAttr>(module->removeAttr(directionAttrName));
    if (!direction || (direction != "forward" && direction != "backward"))
      return emitError(module.getLoc())
             << "'" << directionAttrName << R"(' must be "forward" or "backward")";
    FailureOr<func::FuncOp> main = getMain(module);
    if (failed(main))
      return failure();
    if (!llvm::hasSingleElement(*module.getBody()))
      return emitError(module.getLoc())
             << "a module with '" << directionAttrName << "' must hold only '@main'";
    auto sources = takePositions(module, gradientsOfAttrName, main->getArgumentTypes());
    auto seeds = takePositions(module, gradientsFromAttrName, main->getResultTypes());
    if (failed(sources) || failed(seeds))
      return failure();

    unsigned inputCount = main->getNumArguments();
    FailureOr<JointGraph> joint = JointGraph::build(*main, *sources, *seeds);
    if (failed(joint))
      return failure();
    SavedTensors tensors(joint->forward, joint->findNeededValues());
    numSaved += tensors.saved.size();
    numRecomputed += tensors.recomputed.size();
    if (direction == "forward")
      keepForward(*main, inputCount, *joint, tensors);
    else
      BackwardBuilder(*main, *joint).build(tensors);
    return success();
  }
};

} // namespace
} // namespace dropforge
