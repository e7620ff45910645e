#include "lib/Onnx/State/StateShapes.h"

#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "dropforge/IR/SessionState.h"
#include "lib/Onnx/Refusal.h"

namespace dropforge {
namespace {

/// The sizes that a function means to be equal. A shape check counts even if it is in a branch.
class SizeRelations {
public:
  explicit SizeRelations(func::FuncOp function) {
    function.walk([&](RequireOp check) {
      if (check.getPredicate() != Predicate::Eq)
        return;
      equals[check.getLhs()].push_back(check.getRhs());
      equals[check.getRhs()].push_back(check.getLhs());
    });
    function.walk([&](WhileOp loop) {
      for (auto [result, initial, yielded] : llvm::zip(
               loop.getResults(), loop.getInputs(), loop.getBody()->getTerminator()->getOperands()))
        for (auto [size, first, later] :
             llvm::zip(getShape(result), getShape(initial), getShape(yielded)))
          // An If starts from an empty placeholder, which is never its result.
          if (llvm::is_contained(loop.getFinals().getDims(), size))
            outcomes[size] = first == 0 ? Shape{later} : Shape{first, later};
    });
  }

  /// `size`, and all that are equal to it.
  Shape findEquals(const Dim &size) const { return findReachable(equals, size); }

  /// The sizes that `size` may turn out to be: those of all branches, if an If gives it.
  Shape findOutcomes(const Dim &size) const {
    return llvm::filter_to_vector<4>(findReachable(outcomes, size),
                                     [&](const Dim &own) { return !outcomes.contains(own); });
  }

private:
  static Shape findReachable(const std::map<Dim, Shape> &edges, const Dim &start) {
    Shape found = {start};
    for (size_t next = 0; next < found.size(); ++next)
      if (auto own = edges.find(found[next]); own != edges.end())
        for (const Dim &other : own->second)
          if (!llvm::is_contained(found, other))
            found.push_back(other);
    return found;
  }

  std::map<Dim, Shape> equals, outcomes;
};

/// Finds the shape of one state.
class ShapeFinder {
public:
  /// `inputs` are the types of the inputs that are not state.
  ShapeFinder(const SizeRelations &relations, ArrayRef<Type> inputs, StringRef input,
              StringRef output)
      : relations(relations), inputs(inputs), input(input), output(output) {}

  StateShape find(Value past, Value next) {
    if (!next)
      refusePair("the output is a sequence or an empty optional, but a state must be a tensor");
    if (getElementType(past) != getElementType(next))
      refusePair(formatv("the input is {0}, but the output is {1}", getElementName(past.getType()),
                         getElementName(next.getType())));
    Shape before = getShape(past), after = getShape(next);
    shapes = formatv("the input has shape {0} and the output {1}", printable(toString(before)),
                     printable(toString(after)));
    if (before.size() != after.size())
      refusePair(shapes + ", which differ in rank");
    for (auto [axis, size, nextSize] : llvm::enumerate(before, after))
      shape.initial.push_back(size.isStatic() ? checkStatic(axis, size, nextSize)
                                              : findInitialSize(axis, size, nextSize));
    return shape;
  }

private:
  [[noreturn]] void refusePair(const Twine &reason) const {
    refuse(DiagnosticCode::InvalidOption, "{0}: {1} cannot be the next value of {2}: {3}",
           OptionId::state, quote(output), quote(input), reason.str());
  }

  /// A next size that may or may not be equal is left to the runtime, which checks it in each run.
  Dim checkStatic(size_t axis, const Dim &size, const Dim &next) const {
    bool onlyGrows =
        next.getConstantTerm() >= size.getConstantTerm() && isKnownLessOrEqual(size, next);
    if (next != size &&
        (isKnownLess(next, size) || isKnownLess(size, next) || (onlyGrows && size != 0)))
      refusePair(formatv("{0}, which differ on axis {1}; an axis that grows must be symbolic on "
                         "the input",
                         shapes, axis));
    return size;
  }

  Dim findInitialSize(size_t axis, const Dim &size, const Dim &next) {
    Shape outcomes = relations.findOutcomes(next), equals = relations.findEquals(size);
    if (outcomes.size() == 1 && outcomes.front().isStatic())
      return outcomes.front();
    auto isEqual = [&](const Dim &other) { return llvm::is_contained(equals, other); };
    auto isComputedFromIt = [&](const Dim &other) {
      return !isEqual(other) && !other.isDataDependent() &&
             llvm::any_of(equals, [&](const Dim &own) {
               return own.getAsAtom() && own.getAsAtom()->isVariable() && other.dependsOn(own);
             });
    };
    if (llvm::none_of(outcomes, isComputedFromIt)) {
      for (const Dim &other : equals)
        if (findSizeSource(other, inputs))
          return other;
      if (const Dim *number = llvm::find_if(equals, std::mem_fn(&Dim::isStatic));
          number != equals.end())
        return *number;
    }
    if (llvm::all_of(outcomes, isEqual))
      refuse(
          DiagnosticCode::NeedsStaticShape,
          "{0}: axis {1} of {2} does not grow, and no other input gives its size; fix it with {3}",
          OptionId::state, axis, quote(input), FixIt(OptionId::shapes, input.str()));
    if (shape.growingAxis)
      refusePair(formatv("{0}, so axes {1} and {2} both change their size, but only one may",
                         shapes, *shape.growingAxis, axis));
    shape.growingAxis = axis;
    return 0;
  }

  const SizeRelations &relations;
  ArrayRef<Type> inputs;
  StringRef input, output;
  std::string shapes; ///< Describes both shapes, for messages.
  StateShape shape;
};

} // namespace

Value findResult(func::FuncOp function, StringRef name) {
  for (OpOperand &result : function.front().getTerminator()->getOpOperands())
    if (function.getResultAttrOfType<StringAttr>(result.getOperandNumber(), nameAttrName) == name)
      return result.get();
  return nullptr;
}

std::vector<StateShape> findStateShapes(func::FuncOp main, const Signature &signature,
                                        ArrayRef<StatePair> pairs) {
  SmallVector<Type> inputs;
  for (size_t position : llvm::seq(signature.inputs.size()))
    if (std::ranges::count(pairs, position, &StatePair::input) == 0)
      inputs.push_back(main.getArgumentTypes()[position]);
  SizeRelations relations(main);
  std::vector<StateShape> shapes;
  for (const StatePair &pair : pairs)
    shapes.push_back(ShapeFinder(relations, inputs, signature.inputs[pair.input].name, pair.output)
                         .find(main.getArgument(pair.input), findResult(main, pair.output)));
  return shapes;
}

bool refineSignature(Signature &signature, ArrayRef<StatePair> pairs, ArrayRef<StateShape> shapes) {
  std::map<size_t, int64_t> growingAxes;
  for (auto [pair, shape] : llvm::zip_equal(pairs, shapes))
    growingAxes[pair.input] = shape.growingAxis.value_or(-1);
  std::set<Dim> steady, taken;
  for (auto [position, input] : llvm::enumerate(signature.inputs)) {
    llvm::copy(getShape(input.generalType), std::inserter(taken, taken.end()));
    for (auto [axis, size] : llvm::enumerate(getShape(input.type)))
      if (!growingAxes.contains(position) || growingAxes[position] != int64_t(axis))
        steady.insert(size);
  }

  bool hasChanged = false;
  for (auto [pair, shape] : llvm::zip_equal(pairs, shapes)) {
    ModelInput &input = signature.inputs[pair.input];
    Shape usual = getShape(input.type), general = getShape(input.generalType);
    for (auto [axis, size, initial] : llvm::enumerate(usual, shape.initial)) {
      if (shape.growingAxis != int64_t(axis)) {
        if (initial.isStatic())
          size = general[axis] = initial;
      } else if (steady.contains(size)) {
        do
          size = Dim::symbol("past_" + size.getAsAtom()->name);
        while (taken.contains(size));
      }
    }
    Type elementType = input.type.getElementType();
    hasChanged |= usual != getShape(input.type);
    input.type = getTensorType(usual, elementType);
    input.generalType = getTensorType(general, elementType);
  }
  return hasChanged;
}

} // namespace dropforge
