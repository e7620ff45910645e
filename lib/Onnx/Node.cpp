#include "lib/Onnx/Node.h"

#include "dropforge/IR/Evaluate.h"
#include "lib/Onnx/File/GraphUtils.h"
#include "lib/Onnx/OpRegistry.h"
#include "lib/Onnx/Shapes/ShapeArithmetic.h"

#include <onnx/defs/schema.h>

namespace dropforge {

int Node::getVersion() const { return op.schema->SinceVersion(); }

bool Node::hasOutput(int position) const {
  return position < proto.output_size() && !proto.output(position).empty();
}

bool Node::hasMetadata(StringRef key) const { return findMetadata(proto, key).has_value(); }

Value Node::getInput(size_t position) const {
  if (!hasInput(position))
    refuse("input {0} is required, but is omitted or empty", position);
  if (inputs[position].isSequence())
    refuse("{0} must be a tensor, but is a sequence", quote(getInputName(position)));
  return inputs[position].tensor;
}

SmallVector<Value> Node::getInputs() const {
  return llvm::map_to_vector(llvm::seq(inputs.size()), [&](size_t at) { return getInput(at); });
}

Value Node::getInputOfRank(size_t position, int64_t rank) const {
  Value input = getInput(position);
  if (getRank(input) < rank)
    refuse("{0} must have at least {1} axes, but has shape {2}", quote(proto.input(int(position))),
           rank, toString(getShape(input)));
  return input;
}

Value Node::getFloatInput(size_t position, int64_t rank) const {
  Value input = getInputOfRank(position, rank);
  if (!isFloat(input.getType()))
    refuse(DiagnosticCode::UnsupportedType, "{0} must hold floats, but is {1}",
           quote(getInputName(position)), getElementName(input.getType()));
  return input;
}

static Value requireIntegers(Value input, StringRef name) {
  if (!isInteger(input.getType()))
    refuse(DiagnosticCode::UnsupportedType, "{0} must hold integers, but is {1}", quote(name),
           getElementName(input.getType()));
  return input;
}

Value Node::getIndexInput(size_t position) const {
  Value input = getInput(position);
  return graph.toIndices(requireIntegers(input, getInputName(position)));
}

Shape Node::getDimsInput(size_t position) const {
  constexpr int64_t mostSizes = 1 << 14;
  Value input = getInput(position);
  requireIntegers(input, getInputName(position));
  std::optional<SmallVector<int64_t>> shape = getStatic(getShape(input));
  if (!shape || llvm::product_of(*shape) > mostSizes)
    refuse(
        DiagnosticCode::NeedsStaticShape,
        "{0} decides a shape, so it needs a static length of at most {1}, but has shape {2}; fix "
        "sizes with {3}",
        quote(getInputName(position)), mostSizes, toString(getShape(input)), FixIt(OptionId::dims));
  return traceDims(input, facts);
}

Dim Node::getDimInput(size_t position) const {
  Value input = getInput(position);
  requireIntegers(input, getInputName(position));
  return traceDims(requireShape(input, Shape(getRank(input), 1),
                                quote(getInputName(position)) + " must be one number"),
                   facts)[0];
}

Shape Node::getSizesInput(size_t position) const {
  Shape sizes = getDimsInput(position);
  std::string rule = "the shape " + toString(sizes) + " must not be negative";
  return llvm::map_to_vector<4>(sizes,
                                [&](const Dim &size) { return facts.requireSize(size, rule); });
}

int64_t Node::getConstantInput(size_t position) const {
  if (std::optional<int64_t> value = getDimInput(position).getStatic())
    return *value;
  refuseNonConstant(getInput(position), quote(getInputName(position)) + " must be constant");
}

void Node::refuseNonConstant(Value value, const Twine &rule) const {
  SmallVector<StringRef> sources = state.importer.findSources(value);
  refuse(sources.empty() ? DiagnosticCode::NeedsStaticShape : DiagnosticCode::NeedsConstant,
         "{0}, but the value depends on the run; fix that with {1}", rule.str(),
         FixIt(sources.empty() ? OptionId::dims : OptionId::constants,
               std::vector<std::string>(sources.begin(), sources.end())));
}

int32_t Node::takeRandomSite() {
  assert(op.isRandom && "the op must be registered as random, or an unused node shifts the sites");
  return state.nextRandomSite++;
}

bool Node::hasAttribute(StringRef name) const {
  return llvm::any_of(proto.attribute(), [&](auto &attribute) { return attribute.name() == name; });
}

const onnx::AttributeProto &Node::getAttribute(StringRef name) const {
  for (const onnx::AttributeProto &attribute : proto.attribute())
    if (attribute.name() == name)
      return attribute;
  auto declared = op.schema->attributes().find(name.str());
  if (declared == op.schema->attributes().end() || !declared->second.default_value.has_name())
    refuse(DiagnosticCode::UnsupportedAttribute, "the attribute '{0}' is required, but is missing",
           name);
  return declared->second.default_value;
}

SmallVector<int64_t> Node::getInts(StringRef name) const {
  return llvm::to_vector(getAttribute(name).ints());
}

SmallVector<float> Node::getFloats(StringRef name) const {
  return llvm::to_vector(getAttribute(name).floats());
}

SmallVector<std::string> Node::getStrings(StringRef name) const {
  return llvm::to_vector(getAttribute(name).strings());
}

HostTensor Node::getTensor(StringRef name) const {
  onnx::TensorProto copy = getAttribute(name).t();
  return state.tensors.take(copy);
}

std::string Node::getChoice(StringRef name, ArrayRef<StringRef> choices) const {
  std::string value = getString(name);
  if (!llvm::is_contained(choices, value))
    refuse(DiagnosticCode::UnsupportedAttribute, "'{0}' must be {1} or {2}, but is {3}", name,
           llvm::join(choices.drop_back(), ", "), choices.back(), quote(value));
  return value;
}

Type Node::getType(StringRef name) const {
  return convertElementType(graph.builder.getContext(), getInt(name));
}

int64_t Node::getAxis(int64_t rank) const { return normalizeAxis(getInt("axis"), rank); }

std::optional<Shape> Node::getDims(StringRef name, size_t position) const {
  if (hasAttribute(name))
    return llvm::to_vector_of<Dim, 4>(getInts(name));
  return hasInput(position) ? std::optional(getDimsInput(position)) : std::nullopt;
}

std::optional<SmallVector<int64_t>> Node::getStaticInts(StringRef name, size_t position) const {
  if (!hasAttribute(name) && hasInput(position) && !getStatic(getShape(getInput(position))))
    refuseNonConstant(getInput(position), "the " + name + " must be constant");
  std::optional<Shape> dims = getDims(name, position);
  std::optional<SmallVector<int64_t>> values = dims ? getStatic(*dims) : std::nullopt;
  if (dims && !values)
    refuseNonConstant(getInput(position), "the " + name + " must be constant");
  return values;
}

Shape Node::broadcastShapes(ArrayRef<Dim> lhs, ArrayRef<Dim> rhs) const {
  auto unifySizes = [&](const Dim &left, const Dim &right) {
    if (left == 1 || right == 1 || left == right)
      return left == 1 ? right : left;
    std::string rule =
        "the shapes " + toString(lhs) + " and " + toString(rhs) + " must match to broadcast";
    return facts.requireBroadcast(left, right, rule);
  };
  Shape shape(lhs.size() < rhs.size() ? rhs : lhs);
  for (auto [size, left, right] :
       llvm::zip(llvm::reverse(shape), llvm::reverse(lhs), llvm::reverse(rhs)))
    size = unifySizes(left, right);
  return shape;
}

Value Node::broadcastTo(Value value, ArrayRef<Dim> shape) const {
  Shape own = getShape(value);
  std::string rule = "the shape " + toString(own) + " must broadcast to " + toString(shape);
  if (own.size() > shape.size())
    refuse("{0}", rule);
  Shape stretched = own;
  for (auto [size, wide, target] : llvm::zip(own, stretched, shape.take_back(own.size()))) {
    if (facts.resolve(size) == 1)
      size = wide = 1;
    else if (wide = target; !facts.requireStretch(size, target, rule))
      size = target;
  }
  return graph.broadcast(graph.stretch(graph.rebind(value, own), stretched), shape);
}

SmallVector<Value> Node::broadcastTogether(ValueRange values) const {
  Shape shape;
  for (Value value : values)
    shape = broadcastShapes(shape, getShape(value));
  return llvm::map_to_vector(values, [&](Value value) { return broadcastTo(value, shape); });
}

Value Node::asScalar(Value value, StringRef what) const {
  return graph.reshape(requireShape(value, Shape(getRank(value), 1), what + " must be one number"),
                       {});
}

Value Node::requireShape(Value value, ArrayRef<Dim> shape, const Twine &rule) const {
  Shape own = getShape(value);
  if (own.size() != shape.size())
    refuse("{0}: {1} is not {2}", rule.str(), toString(own), toString(shape));
  for (auto [size, target] : llvm::zip(own, shape))
    facts.requireEqual(size, target, rule);
  return graph.rebind(value, shape);
}

bool Node::chooseRank(const Dim &lhs, const Dim &rhs, size_t which, Value source) const {
  Dim difference = facts.resolve(lhs - rhs);
  if (difference.isStatic())
    return difference == 0;
  // The name is plain, so that it can be copied from a message to a command line.
  std::string name = llvm::join(proto.output(), "_") + ":" + std::to_string(which);
  std::ranges::replace_if(
      name, [](char c) { return !llvm::isAlnum(c) && !StringRef("/.:").contains(c); }, '_');
  // The iterations of an unrolled loop choose apart. The body of any other is imported several
  // times, with new symbols in each.
  bool isInLoop = !state.iterations.empty();
  Shape &conditions = state.rankConditions[name];
  if (!isInLoop && !llvm::is_contained(conditions, difference))
    conditions.push_back(difference);
  if (auto count = isInLoop ? 0 : llvm::find(conditions, difference) - conditions.begin())
    name += ":" + std::to_string(count);

  RankChoice choice = {name, graph.location, FixIt(OptionId::ranks, name),
                       isInLoop && difference.isDataDependent() && !source};
  if (!difference.isDataDependent())
    choice.fix = FixIt(OptionId::dims, state.importer.findDimensions(difference));
  else if (auto inputs = source ? state.importer.findSources(source) : SmallVector<StringRef>();
           !inputs.empty())
    choice.fix = FixIt(OptionId::constants, std::vector<std::string>(inputs.begin(), inputs.end()));
  return facts.chooseRank(lhs, rhs, choice);
}

int64_t normalizeAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    refuse("axis {0} is outside a tensor of rank {1}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

SmallVector<int64_t> normalizeAxes(ArrayRef<int64_t> axes, int64_t rank) {
  SmallVector<int64_t> normalized;
  for (int64_t axis : axes) {
    if (llvm::is_contained(normalized, normalizeAxis(axis, rank)))
      refuse("axis {0} is given twice", axis);
    normalized.push_back(normalizeAxis(axis, rank));
  }
  return normalized;
}

void requireSameElementType(ValueRange values) {
  for (Value value : values)
    if (getElementType(value) != getElementType(values.front()))
      refuse("the inputs' element types must match, but are {0} and {1}",
             getElementName(values.front().getType()), getElementName(value.getType()));
}

} // namespace dropforge
