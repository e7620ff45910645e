// A graph that ONNX Runtime has offered, in the form that partitioning needs.

#ifndef DROPFORGE_PLUGIN_GRAPH_H
#define DROPFORGE_PLUGIN_GRAPH_H

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace dropforge::plugin {

struct Axis {
  bool operator==(const Axis &) const = default;

  int64_t size = -1; ///< Negative if it is not static.
  std::string symbol;
};

struct TensorType {
  bool operator==(const TensorType &) const = default;

  /// ONNX's number for the elements' type. It is 0 for a value that is not known to be a tensor.
  int element = 0;
  /// Nothing if the rank is unknown.
  std::optional<std::vector<Axis>> shape;
};

struct Value {
  std::string name;
  TensorType type;
  /// The data of an initializer that no run can override. It belongs to ONNX Runtime, and lives
  /// only as long as the offer.
  std::optional<std::string_view> constant;
  std::optional<size_t> producer;
  std::vector<size_t> readers;
  bool isGraphOutput = false;
};

struct Op {
  auto operator<=>(const Op &) const = default;

  std::string domain, name;
};

struct Node {
  /// It is unique, also among the nodes of subgraphs.
  std::string name;
  Op op;
  /// Its own op, and those in its subgraphs.
  std::set<Op> allOps;
  bool hasSubgraphs = false;
  /// Indices of values. The inputs include what its subgraphs read from outside.
  std::vector<size_t> inputs, outputs;
  /// The serialised `NodeProto`.
  std::string proto;
  /// Why the node must stay with ONNX Runtime, whatever the compiler would say. Usually empty.
  std::string obstacle;
};

/// Indices of nodes, in ascending order.
using NodeList = std::vector<size_t>;
using Opsets = std::map<std::string, int64_t>;

struct Graph {
  /// Each node comes after the producers of its inputs.
  std::vector<Node> nodes;
  std::vector<Value> values;
  /// By a node's name, its index, or that of the node in whose subgraphs it is.
  std::map<std::string, size_t> owners;
  Opsets opsets;
  /// Whether this is a branch or a body.
  bool isNested = false;
};

} // namespace dropforge::plugin

#endif
