#include "plugin/Partition.h"

#include "lib/Support/Arrays/Elements.h"

#include <algorithm>

namespace dropforge::plugin {
namespace {

/// Whether ONNX Runtime and a module store the value in the same way. The former packs elements of
/// under 8 bits.
bool isPlainTensor(const Value &value) {
  const Element *element = findElement(value.type.element);
  return element && element->bits >= 8;
}

/// Whether a value looks like a shape, or a part of one.
bool isLikeShape(const Value &value) {
  constexpr int64_t mostAxes = 8;
  const auto &shape = value.type.shape;
  if (value.type.element != DF_INT64 || !shape || shape->size() > 1)
    return false;
  return shape->empty() || (shape->front().size >= 0 && shape->front().size <= mostAxes);
}

bool computesShapes(const Graph &graph, const Node &node) {
  auto isShape = [&](size_t value) { return isLikeShape(graph.values[value]); };
  return node.op.name == "Shape" ||
         (std::ranges::all_of(node.inputs, isShape) && std::ranges::all_of(node.outputs, isShape));
}

/// Gives each chosen node a stage, so that no edge leads to an earlier stage, and a path through a
/// node that is not chosen leads to a later one. The chosen nodes of a stage are a partition.
class Partitioner {
public:
  Partitioner(const Graph &graph, const NodeList &candidates, bool needsRanks)
      : graph(graph), needsRanks(needsRanks), isChosen(graph.nodes.size()),
        isConstant(graph.nodes.size()), stages(graph.nodes.size()) {
    for (size_t node : candidates)
      isChosen[node] = true;
    for (size_t node = 0; node < graph.nodes.size(); ++node)
      isConstant[node] = std::ranges::all_of(graph.nodes[node].inputs, [&](size_t input) {
        const Value &value = graph.values[input];
        return value.constant || (value.producer && isConstant[*value.producer]);
      });
  }

  std::vector<Partition> run() {
    do {
      placeEarly();
      sinkToReaders();
    } while (dropMisfits());
    std::map<size_t, NodeList> nodesByStage;
    for (size_t node = 0; node < graph.nodes.size(); ++node)
      if (isChosen[node])
        nodesByStage[stages[node]].push_back(node);
    std::vector<Partition> partitions;
    partitions.reserve(nodesByStage.size());
    for (const auto &[stage, nodes] : nodesByStage)
      partitions.push_back(findBoundary(nodes));
    return partitions;
  }

private:
  void placeEarly() {
    for (size_t node = 0; node < graph.nodes.size(); ++node) {
      stages[node] = 0;
      for (size_t input : graph.nodes[node].inputs)
        if (std::optional<size_t> producer = graph.values[input].producer)
          stages[node] =
              std::max(stages[node], stages[*producer] + (isChosen[*producer] && !isChosen[node]));
    }
  }

  /// Moves the nodes that the compiler would fold, such as the dequantising of a weight and the
  /// arithmetic on shapes, to their first reader. Across a boundary their results would be data.
  void sinkToReaders() {
    for (size_t node = graph.nodes.size(); node-- > 0;) {
      if (!isChosen[node] || !(isConstant[node] || computesShapes(graph, graph.nodes[node])))
        continue;
      size_t latest = SIZE_MAX;
      for (size_t output : graph.nodes[node].outputs)
        for (size_t reader : graph.values[output].readers)
          latest = std::min(latest, stages[reader] - !isChosen[reader]);
      if (latest != SIZE_MAX)
        stages[node] = latest;
    }
  }

  /// Drops the nodes that cannot be where they are, and those that this in turn exposes. Returns
  /// whether there were any.
  bool dropMisfits() {
    std::vector<bool> before = isChosen;
    for (size_t node = 0; node < graph.nodes.size(); ++node)
      isChosen[node] = isChosen[node] && canReadInputs(node);
    for (size_t node = graph.nodes.size(); node-- > 0;)
      isChosen[node] = isChosen[node] && canWriteOutputs(node);
    return isChosen != before;
  }

  bool canReadInputs(size_t node) const {
    return std::ranges::all_of(graph.nodes[node].inputs, [&](size_t input) {
      const Value &value = graph.values[input];
      return !enters(value, node) || (isPlainTensor(value) && (value.type.shape || !needsRanks));
    });
  }

  bool canWriteOutputs(size_t node) const {
    bool isUsed = false;
    for (size_t output : graph.nodes[node].outputs) {
      const Value &value = graph.values[output];
      isUsed |= value.isGraphOutput || !value.readers.empty();
      if (leaves(value, node) && !isPlainTensor(value))
        return false;
      // ONNX Runtime has kernels that read a quantised weight, if it sees where that comes from.
      auto isLeft = [&](size_t reader) { return !isChosen[reader]; };
      if (isConstant[node] && std::ranges::any_of(value.readers, isLeft))
        return false;
    }
    return isUsed;
  }

  bool isWith(size_t other, size_t node) const {
    return isChosen[other] && stages[other] == stages[node];
  }

  bool enters(const Value &input, size_t node) const {
    return !input.constant && !(input.producer && isWith(*input.producer, node));
  }

  bool leaves(const Value &output, size_t node) const {
    return output.isGraphOutput || !std::ranges::all_of(output.readers, [&](size_t reader) {
             return isWith(reader, node);
           });
  }

  Partition findBoundary(const NodeList &nodes) const {
    Partition partition = {nodes, {}, {}, {}};
    std::set<size_t> seen;
    for (size_t node : nodes) {
      for (size_t input : graph.nodes[node].inputs) {
        const Value &value = graph.values[input];
        if ((value.constant || enters(value, node)) && seen.insert(input).second)
          (value.constant ? partition.constants : partition.inputs).push_back(input);
      }
      for (size_t output : graph.nodes[node].outputs)
        if (leaves(graph.values[output], node))
          partition.outputs.push_back(output);
    }
    return partition;
  }

  const Graph &graph;
  bool needsRanks;
  std::vector<bool> isChosen;
  /// Whether a node depends only on initializers.
  std::vector<bool> isConstant;
  std::vector<size_t> stages;
};

/// Whether the op alone has enough work. A part of the name also finds its quantised and fused
/// forms.
bool isHeavy(const Op &op) {
  constexpr std::array parts = {"Attention", "Conv", "Einsum", "Gemm",
                                "GRU",       "LSTM", "MatMul", "RNN"};
  return std::ranges::any_of(
      parts, [&](const char *part) { return op.name.find(part) != std::string::npos; });
}

/// Whether ONNX Runtime runs the op for next to nothing, by reusing its input's memory.
bool isView(const Op &op) {
  constexpr std::array views = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"};
  return std::ranges::count(views, op.name) > 0;
}

} // namespace

std::vector<Partition> formPartitions(const Graph &graph, const NodeList &candidates,
                                      bool needsRanks) {
  return Partitioner(graph, candidates, needsRanks).run();
}

bool isWorthCompiling(const Graph &graph, const Partition &partition) {
  if (!graph.isNested && partition.nodes.size() == graph.nodes.size())
    return true;
  // Light ops gain only by fusion, so it takes two.
  int passes = 0;
  for (size_t index : partition.nodes) {
    const Node &node = graph.nodes[index];
    if (node.hasSubgraphs || isHeavy(node.op))
      return true;
    passes += !isView(node.op) && !computesShapes(graph, node);
  }
  return passes >= 2;
}

} // namespace dropforge::plugin
