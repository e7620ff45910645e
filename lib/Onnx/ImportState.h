// The state that all nodes share while one function is imported.

#ifndef DROPFORGE_LIB_ONNX_IMPORTSTATE_H
#define DROPFORGE_LIB_ONNX_IMPORTSTATE_H

#include "dropforge/IR/Ops/RandomEnums.h"
#include "lib/Onnx/OnnxValue.h"
#include "lib/Onnx/Shapes/ShapeFacts.h"
#include "lib/Onnx/Training/ChooseParameters.h"

namespace dropforge {

class DropoutOp;

/// The services of the graph walk that a converter may call.
class NodeImporter {
public:
  virtual ~NodeImporter() = default;
  /// Imports `graph` at the insertion point, with `inputs` as its first inputs, and returns its
  /// outputs. The subgraph may read any name that is in scope at the current node.
  virtual Outputs importSubgraph(const onnx::GraphProto &graph, ArrayRef<OnnxValue> inputs) = 0;
  /// The names of the model's inputs on whose contents `value` depends.
  virtual SmallVector<StringRef> findSources(Value value) const = 0;
  /// The names that the file gives to the symbols of `size`, which must not be data-dependent.
  virtual std::vector<std::string> findDimensions(const Dim &size) const = 0;
};

struct ImportState {
  NodeImporter &importer;
  const ImportOptions &options;
  const Variables &variables;
  GraphBuilder &graph;
  ShapeFacts &facts;
  TensorReader &tensors;
  /// The body of the function that is being built.
  Block &body;
  /// The site number of the next op that draws random numbers. Sites are numbered in the order of
  /// import, and each draws its own stream of the generator.
  int32_t nextRandomSite = 0;
  /// For a warning: the nodes that are in training mode only because the file says so, under the
  /// keys "dropout" and "BatchNorm".
  std::map<StringRef, SmallVector<Location>> leftInTrainingMode = {};
  /// The pending value of each running statistic that has been updated, by the initializer's name.
  llvm::MapVector<StringRef, Value> pendingStatistics = {};
  /// The iteration number of each loop around the current node, from the outermost. A loop that is
  /// unrolled has no entry.
  Shape iterations = {};
  /// The conditions that each rank choice has had, one for each iteration of an unrolled loop.
  llvm::StringMap<Shape> rankConditions = {};
  /// For fix-its: the model's inputs which, as constants, would let the loops around the current
  /// node be unrolled.
  SmallVector<StringRef> unrollingInputs = {};

  /// `iterations` as a random op takes them, so that it draws new numbers in each. Null outside
  /// loops.
  DimsAttr getIterationsAttr() const {
    return iterations.empty() ? nullptr : graph.builder.getAttr<DimsAttr>(iterations);
  }
  bool isInLoopOrBranch() const { return graph.builder.getBlock() != &body; }
  /// The random generator's key. The first call adds it as the function's last argument.
  Value getKey();
  /// Whether the options leave it to the file which dropouts are active.
  bool fileDecidesDropout() const {
    return options.mode == ModeOption::Auto && !options.dropoutAlways;
  }
  /// Adds `dropout` to `leftInTrainingMode` if only the file makes it active.
  void noteIfLeftOn(DropoutOp dropout);
  /// The mode for a `df.dropout`, given whether the file has its node in training mode.
  DropoutMode getDropoutMode(bool isOnInFile) const {
    return options.dropoutAlways || (fileDecidesDropout() && isOnInFile) ? DropoutMode::Always
                                                                         : DropoutMode::Training;
  }
};

} // namespace dropforge

#endif
