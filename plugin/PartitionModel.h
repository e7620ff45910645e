// A partition as an ONNX model of its own, which outlives the graph that it was cut from.

#ifndef DROPFORGE_PLUGIN_PARTITIONMODEL_H
#define DROPFORGE_PLUGIN_PARTITIONMODEL_H

#include "plugin/Partition.h"
#include "plugin/Weights.h"

namespace dropforge::plugin {

/// A type for each of a partition's inputs.
using Signature = std::vector<TensorType>;

class PartitionModel {
public:
  PartitionModel(const Graph &graph, const Partition &partition, const Weights &weights);

  /// The serialised model, with the given types for its inputs. Its outputs have no shapes, and its
  /// large initializers are in `weightsFile`.
  std::string encode(const Signature &signature) const;

  std::vector<std::string> inputNames, outputNames;
  /// What ONNX Runtime says of the inputs, and of the outputs' elements.
  Signature inputTypes;
  std::vector<int> outputElements;
  /// Whether a rank may change between the iterations of a loop, which no module allows.
  bool mayChangeRanks = false;

private:
  /// The fields of the `GraphProto`, all but its inputs.
  std::string body;
  Opsets opsets;
};

} // namespace dropforge::plugin

#endif
