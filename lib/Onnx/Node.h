// One ONNX node, as its converter sees it.

#ifndef DROPFORGE_LIB_ONNX_NODE_H
#define DROPFORGE_LIB_ONNX_NODE_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Ops/RandomEnums.h"
#include "lib/Onnx/OnnxValue.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Onnx/Shapes/ShapeFacts.h"
#include "lib/Onnx/Training/ChooseParameters.h"

namespace onnx {
class OpSchema;
} // namespace onnx

namespace dropforge {

class DropoutOp;

/// How a converter has more nodes imported, at the builder's position.
class NodeImporter {
public:
  virtual ~NodeImporter() = default;
  /// It may read any name that the current node could.
  virtual Outputs importSubgraph(const onnx::GraphProto &graph, ArrayRef<OnnxValue> inputs) = 0;
  /// The inputs of the model on whose values `value` depends.
  virtual SmallVector<StringRef> findSources(Value value) const = 0;
};

/// What the nodes of one model share.
struct ImportState {
  NodeImporter &importer;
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
  llvm::MapVector<StringRef, Value> pendingStatistics = {};
  /// The step of each loop around the current node.
  Shape turns = {};
  /// For fix-its: the model's inputs which, as constants, would let the loops around the current
  /// node be unrolled.
  SmallVector<StringRef> unrollingInputs = {};

  /// Null outside loops.
  DimsAttr getIterations() const {
    return turns.empty() ? nullptr : graph.builder.getAttr<DimsAttr>(turns);
  }
  bool isInLoopOrBranch() const { return graph.builder.getBlock() != &body; }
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
  Node(const onnx::NodeProto &proto, const onnx::OpSchema &schema, SmallVector<OnnxValue> inputs,
       ImportState &state)
      : state(state), graph(state.graph), facts(state.facts), proto(proto), schema(schema),
        inputs(std::move(inputs)) {}

  /// The opset in which the form of the op that this node uses appeared.
  int getVersion() const;
  size_t getOutputCount() const { return proto.output_size(); }
  bool hasOutput(int position) const;
  /// Whether the node's `metadata_props` have this key.
  bool hasMetadata(StringRef key) const;

  bool hasInput(size_t position) const {
    return position < inputs.size() && inputs[position].kind != OnnxValue::Absent;
  }
  /// Each input, whatever its kind.
  ArrayRef<OnnxValue> getData() const { return inputs; }
  Value getInput(size_t position) const;
  SmallVector<Value> getInputs() const;
  StringRef getInputName(size_t position) const { return proto.input(int(position)); }
  /// An input, of at least `rank` axes.
  Value getInputOfRank(size_t position, int64_t rank) const;
  /// An input of floats, of at least `rank` axes.
  Value getFloatInput(size_t position, int64_t rank = 0) const;
  /// An input of one element, without its axes.
  Value getScalarInput(size_t position) const {
    return asScalar(getInput(position), quote(getInputName(position)));
  }
  /// An input of integers, as `i64`.
  Value getIndexInput(size_t position) const;
  /// The elements of an integer input. Those that depend on the run are late.
  Shape getDimsInput(size_t position) const;
  /// The same for an input of one element, and for one that must not be negative.
  Dim getDimInput(size_t position) const;
  Shape getSizesInput(size_t position) const;
  /// The one element of an integer input that the module's structure depends on.
  int64_t getConstantInput(size_t position) const;
  /// Refuses with `rule`, and says which options would make `value` a constant.
  [[noreturn]] void refuseUnknown(Value value, const Twine &rule) const;
  /// The value of an integer scalar, or 0 if that is negative.
  Dim findSize(Value scalar) const { return facts.read(scalar, 0, /*isSize=*/true); }

  /// Declares that the inputs from `first` on configure the op, and are no weights even if they
  /// are floats. An initializer that is used only so is trained only if `--train` names it.
  void declareSettings(size_t first) {
    for (OnnxValue &input : llvm::drop_begin(inputs, std::min(first, inputs.size())))
      llvm::append_range(settings, input.getValues());
  }
  ArrayRef<Value> getSettings() const { return settings; }

  // Attributes. An absent one has the default of the node's opset.
  bool has(StringRef name) const;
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
  /// An element type, by its number.
  Type getType(StringRef name) const;
  int64_t getAxis(int64_t rank) const;
  /// For an attribute that older opsets lack.
  bool getFlag(StringRef name) const { return has(name) && getInt(name) != 0; }

  /// A list that is an attribute in older opsets, and the input at `position` in newer ones.
  std::optional<Shape> getDims(StringRef name, size_t position) const;
  std::optional<SmallVector<int64_t>> getStaticInts(StringRef name, size_t position) const;

  /// The shape that ONNX's multidirectional broadcasting gives. Of the symbolic sizes, only a late
  /// one may turn out to be 1, and only beside one that is not late.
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
  /// Requires a late size to be `size` or 1.
  void requireBroadcast(const Dim &late, const Dim &size, const Twine &rule) const;

  const onnx::NodeProto &proto;
  const onnx::OpSchema &schema;
  SmallVector<OnnxValue> inputs;
  SmallVector<Value> settings;
};

/// Counts negative axes from the end, and refuses those out of range or repeated.
int64_t normalizeAxis(int64_t axis, int64_t rank);
SmallVector<int64_t> normalizeAxes(ArrayRef<int64_t> axes, int64_t rank);

void requireSameElementType(ValueRange values);

using Converter = Outputs (*)(Node &);
using ConverterTable = llvm::StringMap<Converter>;

// Each family of ops adds its converters to the table.
void addActivationConverters(ConverterTable &table);
void addAttentionConverters(ConverterTable &table);
void addCastConverters(ConverterTable &table);
void addControlFlowConverters(ConverterTable &table);
void addConvolutionConverters(ConverterTable &table);
void addDetectionConverters(ConverterTable &table);
void addEinsumConverters(ConverterTable &table);
void addElementwiseConverters(ConverterTable &table);
void addIndexingConverters(ConverterTable &table);
void addLossConverters(ConverterTable &table);
void addNormalizationConverters(ConverterTable &table);
void addPoolConverters(ConverterTable &table);
void addProductConverters(ConverterTable &table);
void addQuantizedConverters(ConverterTable &table);
void addRandomConverters(ConverterTable &table);
void addRecurrentConverters(ConverterTable &table);
void addReduceConverters(ConverterTable &table);
void addResizeConverters(ConverterTable &table);
void addSamplingConverters(ConverterTable &table);
void addScatterConverters(ConverterTable &table);
void addSelectionConverters(ConverterTable &table);
void addSequenceConverters(ConverterTable &table);
void addShapeConverters(ConverterTable &table);
void addSignalConverters(ConverterTable &table);
void addWithdrawnConverters(ConverterTable &table);

} // namespace dropforge

#endif
