#include "lib/Onnx/State/KeepState.h"

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/SessionState.h"

namespace dropforge {
namespace {

bool fitsStates(func::FuncOp function, ArrayRef<StatePair> pairs) {
  return llvm::all_of(pairs, [&](const StatePair &pair) {
    Value next = findResult(function, pair.output);
    return next && getRank(next) == getRank(function.getArgument(pair.input));
  });
}

/// Moves the growing axis of `shape`, if it has one, to the front.
Shape toStoredShape(Shape shape, std::optional<int64_t> axis) {
  if (axis)
    std::ranges::rotate(shape.begin(), shape.begin() + *axis, shape.begin() + *axis + 1);
  return shape;
}

void rewriteSignature(func::FuncOp function, size_t inputCount, ArrayRef<StatePair> pairs,
                      ArrayRef<StateShape> shapes) {
  Block &body = function.front();
  OpBuilder builder(function);
  GraphBuilder graph(builder, function.getLoc());
  SmallVector<DictionaryAttr> attributes;
  function.getAllArgAttrs(attributes);
  SmallVector<Result> results = getResults(function);

  // The new arguments go between the inputs and the random generator's key.
  size_t position = inputCount;
  for (auto [pair, shape] : llvm::zip_equal(pairs, shapes)) {
    std::optional<int64_t> axis = shape.growingAxis;
    BlockArgument input = body.getArgument(pair.input);
    Value stored = body.insertArgument(
        position, getTensorType(toStoredShape(getShape(input), axis), getElementType(input)),
        input.getLoc());
    NamedAttrList list(attributes[pair.input]);
    list.set(stateAttrName, builder.getAttr<DimsAttr>(toStoredShape(shape.initial, axis)));
    if (axis)
      list.set(growsAttrName, builder.getI64IntegerAttr(*axis));
    attributes.insert(attributes.begin() + position++, list.getDictionary(builder.getContext()));
    graph.location = function.getLoc();
    builder.setInsertionPointToStart(&body);
    Value past = axis ? graph.moveAxis(stored, 0, *axis) : stored;
    input.replaceAllUsesWith(past);
    for (Result &result : results)
      if (result.value == input)
        result.value = past;
  }
  for (const StatePair &pair : llvm::reverse(pairs)) {
    body.eraseArgument(pair.input);
    attributes.erase(attributes.begin() + pair.input);
  }

  builder.setInsertionPoint(body.getTerminator());
  for (auto [pair, shape] : llvm::zip_equal(pairs, shapes)) {
    auto isNext = [&](const Result &result) { return result.getName() == pair.output; };
    Result next = *llvm::find_if(results, isNext);
    llvm::erase_if(results, isNext);
    graph.location = next.value.getLoc();
    if (shape.growingAxis)
      next.value = graph.moveAxis(next.value, *shape.growingAxis, 0);
    results.push_back(next);
  }
  setResults(function, results);
  function.setAllArgAttrs(attributes);
}

} // namespace

void keepState(ModuleOp module, const Signature &signature, ArrayRef<StatePair> pairs) {
  SmallVector<func::FuncOp> functions = getEntryPoints(module);
  std::vector<StateShape> shapes = findStateShapes(functions.front(), signature, pairs);
  for (func::FuncOp function : functions) {
    if (fitsStates(function, pairs))
      rewriteSignature(function, signature.inputs.size(), pairs, shapes);
    else
      function.erase();
  }
}

} // namespace dropforge
