// One ONNX node, as its converter sees it.

#ifndef DROPFORGE_LIB_ONNX_NODE_H
#define DROPFORGE_LIB_ONNX_NODE_H

#include "dropforge/IR/Model.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Onnx/ShapeFacts.h"
#include "lib/Onnx/Variables.h"

namespace onnx {
class OpSchema;
} // namespace onnx

namespace dropforge {

/// What the nodes of one model share.
struct ImportState {
  const ImportOptions &options;
  const Variables &variables;
  GraphBuilder &graph;
  ShapeFacts &facts;
  TensorReader &tensors;
  Block &body;
  int32_t randomSites = 0;
  /// The nodes that stay in training mode only because the file says so, by kind.
  std::map<StringRef, SmallVector<Location>> leftInTraining = {};
  /// The next value of each running statistic that has moved.
  llvm::MapVector<StringRef, Value> freshStatistics = {};
  /// A sequence has a static length, so it is only a list of tensors.
  llvm::StringMap<SmallVector<Value, 2>> sequences = {};

  /// The generator's key, which becomes the last argument when it is first needed.
  Value getKey();
  /// Whether the file decides which dropouts are active, and not the options.
  bool followsFile() const { return options.mode == ModeOption::Auto && !options.dropoutAlways; }
  /// Notes a dropout that only the file turns on.
  void noteIfLeftOn(DropoutOp dropout);
  /// The mode for a dropout, given whether the file turns it on.
  DropoutMode getDropoutMode(bool isOnInFile) const {
    return options.dropoutAlways || (followsFile() && isOnInFile) ? DropoutMode::Always
                                                                  : DropoutMode::Training;
  }
};

/// Each accessor refuses the model if it cannot give what is asked for.
class Node {
public:
  Node(const onnx::NodeProto &proto, const onnx::OpSchema &schema, SmallVector<Value> inputs,
       ImportState &state)
      : state(state), graph(state.graph), facts(state.facts), proto(proto), schema(schema),
        inputs(std::move(inputs)) {}

  /// The opset in which the form of the op that this node uses appeared.
  int getVersion() const;
  size_t getOutputCount() const { return proto.output_size(); }
  bool hasOutput(int position) const;

  bool hasInput(size_t position) const { return position < inputs.size() && inputs[position]; }
  Value getInput(size_t position) const;
  SmallVector<Value> getInputs() const;
  StringRef getInputName(size_t position) const { return proto.input(int(position)); }
  /// An input, of at least `rank` axes.
  Value getInputOfRank(size_t position, int64_t rank) const;
  /// An input of floats, of at least `rank` axes.
  Value getFloatInput(size_t position, int64_t rank = 0) const;
  /// The elements of an input that must be constant.
  SmallVector<double> getConstantInput(size_t position) const;
  /// The elements of an integer input, which must follow from constants and shapes.
  Shape getDimsInput(size_t position) const;

  // Attributes. An absent one has the default of the node's opset.
  bool has(StringRef name) const;
  int64_t getInt(StringRef name) const { return getAttribute(name).i(); }
  double getFloat(StringRef name) const { return getAttribute(name).f(); }
  std::string getString(StringRef name) const { return getAttribute(name).s(); }
  SmallVector<int64_t> getInts(StringRef name) const;
  SmallVector<float> getFloats(StringRef name) const;
  SmallVector<std::string> getStrings(StringRef name) const;
  HostTensor getTensor(StringRef name) const;
  /// For an attribute that older opsets lack.
  bool getFlag(StringRef name) const { return has(name) && getInt(name) != 0; }

  /// A list that is an attribute in older opsets, and the input at `position` in newer ones.
  std::optional<Shape> getDims(StringRef name, size_t position) const;
  std::optional<SmallVector<int64_t>> getStaticInts(StringRef name, size_t position) const;

  /// The shape that ONNX's multidirectional broadcasting gives.
  Shape unify(ArrayRef<Dim> lhs, ArrayRef<Dim> rhs) const;
  /// Broadcasts `value` to `shape`, which may not grow in turn.
  Value expand(Value value, ArrayRef<Dim> shape) const;
  /// Broadcasts values to their common shape.
  SmallVector<Value> broadcast(ValueRange values) const;
  /// Requires `value` to have one element, and drops its axes.
  Value asScalar(Value value, StringRef what) const;
  /// Requires `value` to have `shape`, and respells it so.
  Value conform(Value value, ArrayRef<Dim> shape, const Twine &rule) const;

  ImportState &state;
  GraphBuilder &graph;
  ShapeFacts &facts;

private:
  const onnx::AttributeProto &getAttribute(StringRef name) const;

  const onnx::NodeProto &proto;
  const onnx::OpSchema &schema;
  SmallVector<Value> inputs; ///< Null where omitted.
};

/// Counts negative axes from the end, and refuses those out of range or repeated.
int64_t normalizeAxis(int64_t axis, int64_t rank);
SmallVector<int64_t> normalizeAxes(ArrayRef<int64_t> axes, int64_t rank);

void requireSameElementType(ValueRange values);

/// A converter returns one value for each output. A single value converts to this implicitly.
struct Outputs : SmallVector<Value, 2> {
  using SmallVector::SmallVector;
  Outputs(Value value) : SmallVector({value}) {}
};
using Converter = Outputs (*)(Node &);
using ConverterTable = llvm::StringMap<Converter>;

// Each family of ops adds its converters to the table.
void addActivationConverters(ConverterTable &table);
void addAttentionConverters(ConverterTable &table);
void addElementwiseConverters(ConverterTable &table);
void addIndexingConverters(ConverterTable &table);
void addLossConverters(ConverterTable &table);
void addNormalizationConverters(ConverterTable &table);
void addProductConverters(ConverterTable &table);
void addRandomConverters(ConverterTable &table);
void addRecurrentConverters(ConverterTable &table);
void addReduceConverters(ConverterTable &table);
void addResizeConverters(ConverterTable &table);
void addShapeConverters(ConverterTable &table);
void addWindowConverters(ConverterTable &table);

} // namespace dropforge

#endif
