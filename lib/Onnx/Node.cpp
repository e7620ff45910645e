#include "lib/Onnx/Node.h"

#include "dropforge/IR/Evaluate.h"
#include "lib/Onnx/ShapeArithmetic.h"

#include <onnx/defs/schema.h>

namespace dropforge {

static bool dependsOnInputData(Value value) {
  llvm::SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    if (isa<BlockArgument>(sources[next]))
      return true;
    sources.insert_range(sources[next].getDefiningOp()->getOperands());
  }
  return false;
}

Value ImportState::getKey() {
  Type keyType = KeyType::get(graph.builder.getContext());
  if (body.args_empty() || body.getArguments().back().getType() != keyType)
    body.addArgument(keyType, graph.builder.getUnknownLoc());
  return body.getArguments().back();
}

void ImportState::noteIfLeftOn(DropoutOp dropout) {
  if (followsFile() && dropout.isActive(Mode::Inference))
    leftInTraining["dropout"].push_back(dropout.getLoc());
}

int Node::getVersion() const { return schema.SinceVersion(); }

bool Node::hasOutput(int position) const {
  return position < proto.output_size() && !proto.output(position).empty();
}

Value Node::getInput(size_t position) const {
  if (!hasInput(position))
    refuse("input {0} is required, but is omitted", position);
  return inputs[position];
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
    refuse("{0} must hold floats, but is {1}", quote(getInputName(position)),
           getElementName(input.getType()));
  return input;
}

SmallVector<double> Node::getConstantInput(size_t position) const {
  if (std::optional<HostTensor> constant = matchConstant(getInput(position)))
    return constant->toFloats();
  refuse("{0} must be constant; fix the inputs that it comes from with --constant or --dim",
         quote(getInputName(position)));
}

Shape Node::getDimsInput(size_t position) const {
  Value input = getInput(position);
  std::string name = quote(proto.input(int(position)));
  if (!isInteger(input.getType()))
    refuse("{0} must hold integers, but is {1}", name, getElementName(input.getType()));
  if (std::optional<Shape> dims = matchDims(input, facts))
    return *dims;
  refuse("{0} decides a shape, but {1}", name,
         dependsOnInputData(input)
             ? "it depends on run-time data; fix the inputs that it comes from with --constant"
             : "it comes from more than integer arithmetic on symbolic sizes; fix them with --dim");
}

bool Node::has(StringRef name) const {
  return llvm::any_of(proto.attribute(), [&](auto &attribute) { return attribute.name() == name; });
}

const onnx::AttributeProto &Node::getAttribute(StringRef name) const {
  for (const onnx::AttributeProto &attribute : proto.attribute())
    if (attribute.name() == name)
      return attribute;
  auto declared = schema.attributes().find(name.str());
  if (declared == schema.attributes().end() || !declared->second.default_value.has_name())
    refuse("the attribute '{0}' is required, but is missing", name);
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

std::optional<Shape> Node::getDims(StringRef name, size_t position) const {
  if (has(name))
    return llvm::to_vector_of<Dim, 4>(getInts(name));
  return hasInput(position) ? std::optional(getDimsInput(position)) : std::nullopt;
}

std::optional<SmallVector<int64_t>> Node::getStaticInts(StringRef name, size_t position) const {
  std::optional<Shape> dims = getDims(name, position);
  std::optional<SmallVector<int64_t>> values = dims ? getStatic(*dims) : std::nullopt;
  if (dims && !values)
    refuse("the {0} must be constant, but are {1}", name, toString(*dims));
  return values;
}

Shape Node::unify(ArrayRef<Dim> lhs, ArrayRef<Dim> rhs) const {
  Shape shape(lhs.size() < rhs.size() ? rhs : lhs);
  for (auto [size, left, right] :
       llvm::zip(llvm::reverse(shape), llvm::reverse(lhs), llvm::reverse(rhs)))
    size = left == 1 || left == right ? right
           : right == 1 ? left
                        : facts.requireEqual(left, right,
                                             "the shapes " + toString(lhs) + " and " +
                                                 toString(rhs) + " must match to broadcast");
  return shape;
}

Value Node::expand(Value value, ArrayRef<Dim> shape) const {
  Shape own = getShape(value);
  std::string rule = "the shape " + toString(own) + " must broadcast to " + toString(shape);
  if (own.size() > shape.size())
    refuse("{0}", rule);
  for (auto [size, target] : llvm::zip(llvm::reverse(own), llvm::reverse(shape)))
    if (size != 1)
      size = target;
  return graph.broadcast(conform(value, own, rule), shape);
}

SmallVector<Value> Node::broadcast(ValueRange values) const {
  Shape shape;
  for (Value value : values)
    shape = unify(shape, getShape(value));
  return llvm::map_to_vector(values, [&](Value value) { return expand(value, shape); });
}

Value Node::asScalar(Value value, StringRef what) const {
  return graph.reshape(conform(value, Shape(getRank(value), 1), what + " must be one number"), {});
}

Value Node::conform(Value value, ArrayRef<Dim> shape, const Twine &rule) const {
  Shape own = getShape(value);
  if (own.size() != shape.size())
    refuse("{0}: {1} is not {2}", rule.str(), toString(own), toString(shape));
  for (auto [size, target] : llvm::zip(own, shape))
    facts.requireEqual(size, target, rule);
  return graph.rebind(value, shape);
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
