#include "lib/Compiler/Drawing.h"

#include "dropforge/IR/Ops/Append.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "llvm/ADT/TypeSwitch.h"

namespace dropforge {
namespace {

constexpr StringLiteral opaqueStyle = R"(fillcolor="#f9d0c4", color="#b3401e", penwidth=2)",
                        anchorStyle = R"(fillcolor="#bcd7f5")", plainStyle = R"(fillcolor=white)",
                        endStyle = R"(shape=ellipse, style=filled, fillcolor="#dcefd5")",
                        storedStyle = R"(shape=plain, style="", fontcolor="#666666", fontsize=9)";

/// Quotes `lines` as one label. Graphviz interprets backslashes and HTML entities in a label, so
/// those are escaped.
std::string toLabel(ArrayRef<std::string> lines) {
  std::string label;
  for (const std::string &line : lines) {
    label += label.empty() || line.empty() ? "" : "\\n";
    for (char c : line)
      label += c == '&' ? "&amp;" : c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  }
  return '"' + label + '"';
}

/// Keeps the end of a long name, which is its most specific part.
std::string abbreviate(StringRef name) {
  constexpr size_t longest = 48;
  return (name.size() > longest ? "..." : "") + printable(name.take_back(longest));
}

std::string describeType(Value value) {
  return getElementName(value.getType()) + toString(getShape(value));
}

std::string describeState(StateAttr state) {
  return (state.getRole() == Role::Value ? "" : stringifyRole(state.getRole()).str() + " ") +
         (state.getName().empty() ? "all parameters" : abbreviate(state.getName()));
}

std::string describeOp(Operation *op) {
  std::string name = op->getName().stripDialect().str();
  if (func::FuncOp step = getStep(op))
    return name + " " + printable(step.getName());
  return llvm::TypeSwitch<Operation *, std::string>(op)
      .Case<UnaryOp, BinaryOp>([](auto own) { return stringifyEnum(own.getKind()).str(); })
      .Case([&](ReduceOp own) { return name + " " + stringifyEnum(own.getKind()).str(); })
      .Case([](LibraryCallOp own) { return stringifyRoutine(own.getRoutine()).str(); })
      .Default(name);
}

FusionPattern getPattern(Operation *op) {
  auto attribute = op->getAttrOfType<FusionPatternAttr>(fusionAttrName);
  return attribute ? attribute.getValue() : FusionPattern::Opaque;
}

/// Writes the nodes, edges and clusters of one graph.
class Drawing {
public:
  explicit Drawing(raw_ostream &os) : os(os) {}

  void addFunction(func::FuncOp function, bool hasFrame) {
    if (hasFrame)
      beginCluster(printable(function.getName()), "style=dashed, fontsize=14");
    for (BlockArgument argument : function.getArguments()) {
      auto name = function.getArgAttrOfType<StringAttr>(argument.getArgNumber(), nameAttrName);
      if (isGraphTensor(argument.getType()))
        nodes[argument] = addNode({name ? abbreviate(name) : "argument"}, endStyle);
    }
    for (Operation &op : function.front().without_terminator()) {
      if (auto kernel = dyn_cast<FusedOp>(op))
        addKernel(kernel);
      else if (writesBuffers(&op) || isa<AppendOp>(op))
        addOp(&op);
    }
    for (OpOperand &result : function.front().getTerminator()->getOpOperands()) {
      unsigned position = result.getOperandNumber();
      auto name = function.getResultAttrOfType<StringAttr>(position, nameAttrName);
      StateAttr state = getWrittenState(function, position);
      addEdge(result.get(), addNode({name    ? abbreviate(name)
                                     : state ? describeState(state)
                                             : "result"},
                                    endStyle));
    }
    if (hasFrame)
      os << "}\n";
    // Graphviz puts a node in each cluster that mentions it, so the edges follow all clusters.
    os << std::exchange(edges, "");
  }

private:
  void addKernel(FusedOp kernel) {
    beginCluster(formatv("kernel {0}", ++kernelCount),
                 R"(style="rounded,filled", fillcolor="#f1f3f5", color="#8a939b", fontsize=10)");
    for (Operation &op : kernel.getBody()->without_terminator())
      if (!isa<BroadcastOp, ConstantOp>(op) && !isView(&op))
        addOp(&op);
    for (auto [result, yielded] :
         llvm::zip(kernel.getResults(), kernel.getBody()->getTerminator()->getOperands())) {
      Value source = findSource(yielded);
      bool isComputed = nodes.contains(source) && source.getParentBlock() == kernel.getBody();
      int64_t node = nodes[result] = isComputed ? nodes.at(source) : addNode({"copy"}, plainStyle);
      if (!isComputed)
        addEdge(yielded, node);
    }
    os << "}\n";
  }

  void addOp(Operation *op) {
    FusionPattern pattern = getPattern(op);
    bool isOpaque = pattern == FusionPattern::Opaque;
    int64_t node = addNode({describeOp(op) + (isOpaque ? " (opaque)" : ""),
                            abbreviate(getNodeName(op->getLoc()).value_or(""))},
                           isOpaque                           ? opaqueStyle
                           : pattern == FusionPattern::Anchor ? anchorStyle
                                                              : plainStyle);
    for (Value operand : op->getOperands())
      addEdge(operand, node);
    for (Value result : op->getResults())
      nodes[result] = node;
  }

  /// Follows `value` back through what computes nothing: views, broadcasts and kernel arguments.
  static Value findSource(Value value) {
    while (true) {
      Operation *op = value.getDefiningOp();
      if (isView(op) || isa_and_nonnull<BroadcastOp>(op))
        value = op->getOperand(0);
      else if (auto kernel = dyn_cast<FusedOp>(value.getParentBlock()->getParentOp());
               kernel && !op)
        value = kernel.getOperand(cast<BlockArgument>(value).getArgNumber());
      else
        return value;
    }
  }

  /// Draws the edge from the source of `value`. It is labelled with a type only if the value passes
  /// through memory. A scalar constant gets no edge.
  void addEdge(Value value, int64_t to) {
    Value source = findSource(value);
    std::string label;
    std::optional<int64_t> from;
    if (auto read = source.getDefiningOp<ReadOp>()) {
      from = addNode({describeState(read.getState()), describeType(source)}, storedStyle);
    } else if (source.getDefiningOp<ConstantOp>() && getElementCount(source) != 1) {
      from = addNode({"weight", describeType(source)}, storedStyle);
    } else if (nodes.contains(source)) {
      from = nodes.at(source);
      if (!isa<FusedOp>(source.getParentBlock()->getParentOp()))
        label = " " + describeType(source);
    }
    if (from)
      edges += formatv("n{0} -> n{1} [label={2}]\n", *from, to, toLabel({label}));
  }

  int64_t addNode(ArrayRef<std::string> lines, StringRef style) {
    os << 'n' << ++nodeCount << " [label=" << toLabel(lines) << ", " << style << "]\n";
    return nodeCount;
  }

  void beginCluster(const std::string &label, StringRef style) {
    os << "subgraph cluster_" << ++clusterCount << " {\ngraph [label=" << toLabel({label}) << ", "
       << style << "]\n";
  }

  raw_ostream &os;
  DenseMap<Value, int64_t> nodes;
  std::string edges;
  int64_t nodeCount = 0, clusterCount = 0, kernelCount = 0;
};

} // namespace

void drawGraph(ModuleOp module, raw_ostream &os) {
  os << R"(digraph model {
graph [fontname=Helvetica, labeljust=l, ranksep=0.25]
node [fontname=Helvetica, fontsize=11, shape=box, style="rounded,filled", height=0.3]
edge [fontname=Helvetica, fontsize=9, color="#555555", arrowsize=0.7]
)";
  Drawing drawing(os);
  auto functions = llvm::filter_to_vector(module.getOps<func::FuncOp>(), std::not_fn(isInVariant));
  for (func::FuncOp function : functions)
    drawing.addFunction(function, /*hasFrame=*/!llvm::hasSingleElement(functions));
  os << "}\n";
}

} // namespace dropforge
