#include "passes/Training/JointGraph.h"

#include "dropforge/IR/Diagnostics.h"
#include "dropforge/IR/Ops/Loops.h"
#include "passes/Training/Gradients/Backpropagation.h"

namespace dropforge {
namespace {

constexpr StringLiteral savedPrefix = "saved.", gradientPrefix = "gradient.";

SmallVector<Operation *> listOps(Block &body) {
  return llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
}

LogicalResult checkName(Value value, StringRef name) {
  for (StringRef prefix : {savedPrefix, gradientPrefix})
    if (name.starts_with(prefix))
      return emitError(value.getLoc())
             << DiagnosticCode::NotTrainable << "the name " << quote(name) << " is not free, since "
             << OptionId::differentiate << " keeps names that start with " << quote(prefix)
             << " for itself";
  return success();
}

} // namespace

FailureOr<JointGraph> JointGraph::build(func::FuncOp main, ArrayRef<int64_t> sources,
                                        ArrayRef<int64_t> seeds) {
  JointGraph joint;
  Block &body = main.front();
  for (BlockArgument input : body.getArguments()) {
    if (!isGraphTensor(input.getType()))
      continue;
    auto name = main.getArgAttrOfType<StringAttr>(input.getArgNumber(), nameAttrName);
    joint.names[input] = name ? name.str() : "input" + std::to_string(input.getArgNumber());
    if (failed(checkName(input, joint.names[input])))
      return failure();
    for (const Dim &size : getShape(input))
      if (!size.isStatic() && !llvm::is_contained(joint.inputSymbols, size))
        joint.inputSymbols.push_back(size);
  }

  eraseDeadOps(body);
  SmallVector<Operation *> model = listOps(body);
  auto builder = OpBuilder::atBlockTerminator(&body);
  Backpropagation backward(builder);
  for (int64_t position : sources)
    backward.addSource(body.getArgument(position));
  for (const Result &output : permute(getResults(main), seeds)) {
    Value gradient = body.addArgument(output.value.getType(), output.value.getLoc());
    joint.names[gradient] = (gradientPrefix + output.getName()).str();
    backward.add(output.value, gradient);
  }
  if (failed(backward.run(model)))
    return failure();

  SmallVector<Result> results = joint.outputs = getResults(main);
  for (Value input : permute(body.getArguments(), sources))
    joint.inputGradients.push_back(
        Result::named(backward.getOrZeros(input), gradientPrefix.str() + joint.names[input]));
  results.append(joint.inputGradients);
  setResults(main, results);
  // The rule of a scan puts a new scan in the place of the forward one, which is dead. So the
  // forward pass has as many ops as before, whichever rules have run.
  eraseDeadOps(body);
  SmallVector<Operation *> ops = listOps(body);
  joint.forward.assign(ArrayRef(ops).take_front(model.size()));
  joint.backward.assign(ArrayRef(ops).drop_front(model.size()));

  for (const Result &output : joint.outputs) {
    if (failed(checkName(output.value, output.getName())))
      return failure();
    joint.names.try_emplace(output.value, output.getName());
  }
  for (auto [position, op] : llvm::enumerate(joint.forward)) {
    llvm::append_range(joint.boundSymbols, getSymbolsBoundAfter(op));
    for (auto [index, result] : llvm::enumerate(op->getResults()))
      joint.names.try_emplace(
          result, (savedPrefix + llvm::Twine(position) + "." + llvm::Twine(index)).str());
  }
  return joint;
}

DenseSet<Value> JointGraph::findNeededValues() const {
  DenseSet<Value> needed;
  for (Operation *op : backward) {
    needed.insert_range(op->getOperands());
    needed.insert_range(getCapturedValues(op));
  }
  for (const Result &gradient : inputGradients)
    needed.insert(gradient.value);
  for (Operation *op : backward)
    for (Value result : op->getResults())
      needed.erase(result);
  return needed;
}

} // namespace dropforge
