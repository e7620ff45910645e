// One ONNX node, as its converter sees it.

#ifndef DROPFORGE_LIB_ONNX_NODE_H
#define DROPFORGE_LIB_ONNX_NODE_H

#include "lib/Onnx/ImportState.h"
#include "lib/Onnx/Refusal.h"

namespace dropforge {

struct SupportedOp;

/// Gives a converter its node's inputs and attributes, and ONNX's rules for broadcasting. Each
/// accessor refuses the model, with a message that names the cause, if the node does not have what
/// is asked for. So a converter need not check before it reads.
class Node {
public:
  Node(const onnx::NodeProto &proto, const SupportedOp &op, SmallVector<OnnxValue> inputs,
       ImportState &state)
      : state(state), graph(state.graph), facts(state.facts), proto(proto), op(op),
        inputs(std::move(inputs)) {}

  /// The version of the op that the node uses, which is the opset that last changed the op. In a
  /// model of opset 12, a Softmax has version 11.
  int getVersion() const;
  size_t getOutputCount() const { return proto.output_size(); }
  /// Whether the node names its optional output at `position`.
  bool hasOutput(int position) const;
  /// Whether the node's `metadata_props` have this key.
  bool hasMetadata(StringRef key) const;

  // Inputs.

  /// False for an input that is omitted, or is an empty optional.
  bool hasInput(size_t position) const {
    return position < inputs.size() && inputs[position].kind != OnnxValue::Absent;
  }
  /// All inputs, including sequences and absent ones.
  ArrayRef<OnnxValue> getInputValues() const { return inputs; }
  /// An input that must be a tensor.
  Value getInput(size_t position) const;
  /// All inputs, each of which must be a tensor.
  SmallVector<Value> getInputs() const;
  StringRef getInputName(size_t position) const { return proto.input(int(position)); }
  /// An input that must have at least `rank` axes.
  Value getInputOfRank(size_t position, int64_t rank) const;
  /// An input that must hold floats, and have at least `rank` axes.
  Value getFloatInput(size_t position, int64_t rank = 0) const;
  /// An input that must have one element, as a tensor of rank 0.
  Value getScalarInput(size_t position) const {
    return asScalar(getInput(position), quote(getInputName(position)));
  }
  /// An input that must hold integers, cast to `i64`.
  Value getIndexInput(size_t position) const;

  // Integer inputs that decide shapes. An element that follows from constants and shapes becomes a
  // number or a formula, and any other a data-dependent symbol.

  /// The elements of an integer input, whose own shape must be static.
  Shape getDimsInput(size_t position) const;
  /// The only element of an integer input.
  Dim getDimInput(size_t position) const;
  /// The elements of an integer input, which are required not to be negative.
  Shape getSizesInput(size_t position) const;
  /// The only element of an integer input that must be known at compile time, such as an axis.
  int64_t getConstantInput(size_t position) const;
  /// Refuses the model because `value` is not known at compile time. The message is `rule`, with a
  /// fix-it that would make `value` a constant.
  [[noreturn]] void refuseNonConstant(Value value, const Twine &rule) const;
  /// Binds the run-time value of an integer `scalar` to a data-dependent size. A negative value
  /// counts as 0.
  Dim bindSize(Value scalar) const { return facts.bindElement(scalar, 0, /*isSize=*/true); }

  /// Declares that `count` inputs from `first` on are settings: they configure the op, as a scale
  /// or a bound does, and are not weights even if they are floats. An initializer that is used only
  /// as a setting is not trained unless the user names it.
  void declareSettings(size_t first, size_t count = SIZE_MAX) {
    for (OnnxValue &input :
         MutableArrayRef(inputs).drop_front(std::min(first, inputs.size())).take_front(count))
      llvm::append_range(settings, input.getValues());
  }
  ArrayRef<Value> getSettings() const { return settings; }

  /// Returns the site number for an op that draws random numbers. The node's entry in the registry
  /// must have `isRandom` set.
  int32_t takeRandomSite();

  // Attributes. For one that the node omits, the getters return the schema's default.

  /// Whether the node itself has the attribute. A default does not count.
  bool hasAttribute(StringRef name) const;
  int64_t getInt(StringRef name) const { return getAttribute(name).i(); }
  double getFloat(StringRef name) const { return getAttribute(name).f(); }
  std::string getString(StringRef name) const { return getAttribute(name).s(); }
  SmallVector<int64_t> getInts(StringRef name) const;
  SmallVector<float> getFloats(StringRef name) const;
  SmallVector<std::string> getStrings(StringRef name) const;
  HostTensor getTensor(StringRef name) const;
  const onnx::GraphProto &getGraph(StringRef name) const { return getAttribute(name).g(); }
  /// A string that must be one of the `choices`.
  std::string getChoice(StringRef name, ArrayRef<StringRef> choices) const;
  /// An element type, which the attribute gives as a `DataType` code.
  Type getType(StringRef name) const;
  /// The attribute `axis` of a tensor of `rank`, counted from the start.
  int64_t getAxis(int64_t rank) const;
  /// Whether an integer attribute is present and not 0. Unlike `getInt`, this also works in the
  /// op's versions that lack the attribute.
  bool getFlag(StringRef name) const { return hasAttribute(name) && getInt(name) != 0; }

  /// A list of integers that is the attribute `name` in older opsets, and the input at `position`
  /// in newer ones. Nothing if the node has neither.
  std::optional<Shape> getDims(StringRef name, size_t position) const;
  /// Like `getDims`, for a list that must be known at compile time.
  std::optional<SmallVector<int64_t>> getStaticInts(StringRef name, size_t position) const;

  // Broadcasting and shapes. Each of these emits a shape check for what it cannot prove.

  /// The result of ONNX's multidirectional broadcasting.
  Shape broadcastShapes(ArrayRef<Dim> lhs, ArrayRef<Dim> rhs) const;
  /// Broadcasts `value` to exactly `shape`, by ONNX's unidirectional broadcasting.
  Value broadcastTo(Value value, ArrayRef<Dim> shape) const;
  /// Broadcasts `values` to their common shape.
  SmallVector<Value> broadcastTogether(ValueRange values) const;
  /// Requires `value` to have one element, and drops its axes. `what` names it in a message.
  Value asScalar(Value value, StringRef what) const;
  /// Requires `value` to have `shape`, and returns it with exactly those formulas in its type.
  /// `rule` is the message if it does not.
  Value requireShape(Value value, ArrayRef<Dim> shape, const Twine &rule) const;
  /// Whether two sizes are equal in this variant, where that decides the rank of the node's result.
  /// `which` tells apart the node's choices, and `source` is the tensor that a size was read from.
  bool chooseRank(const Dim &lhs, const Dim &rhs, size_t which, Value source = nullptr) const;

  ImportState &state;
  /// Builds ops at the node's place in the function, with the node's location.
  GraphBuilder &graph;
  ShapeFacts &facts;

private:
  const onnx::AttributeProto &getAttribute(StringRef name) const;

  const onnx::NodeProto &proto;
  const SupportedOp &op;
  SmallVector<OnnxValue> inputs;
  SmallVector<Value> settings;
};

/// Counts a negative axis from the end, and refuses one that is out of range.
int64_t normalizeAxis(int64_t axis, int64_t rank);
/// Normalises each axis, and refuses one that is repeated.
SmallVector<int64_t> normalizeAxes(ArrayRef<int64_t> axes, int64_t rank);

/// Refuses `values` unless they all have one element type.
void requireSameElementType(ValueRange values);

} // namespace dropforge

#endif
