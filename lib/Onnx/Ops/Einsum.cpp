// The converter for Einsum. It contracts the operands from left to right, with one batched matmul
// for each operand after the first.

#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

/// The name of an axis in the equation. A letter is its character code. The axes that an ellipsis
/// stands for are numbered -1, -2 and so on from the last, so that they align as in broadcasting.
using Label = int;
using Labels = SmallVector<Label>;

/// A tensor, with the label of each of its axes.
struct Operand {
  Value value;
  Labels labels;

  bool has(Label label) const { return llvm::is_contained(labels, label); }
  int64_t find(Label label) const { return llvm::find(labels, label) - labels.begin(); }
};

/// Returns the labels of one term of the equation. An ellipsis stands for `ellipsisRank` axes.
Labels parseTerm(StringRef term, int ellipsisRank) {
  auto [before, after] = term.split("...");
  if (!llvm::all_of(llvm::concat<const char>(before, after), llvm::isAlpha))
    refuse(DiagnosticCode::UnsupportedAttribute,
           "the term {0} must have only letters and one ellipsis", quote(term));
  Labels labels(before.begin(), before.end());
  if (term.contains("..."))
    llvm::append_range(labels, llvm::seq(-std::max(ellipsisRank, 0), 0));
  llvm::append_range(labels, after);
  return labels;
}

class Einsum {
public:
  explicit Einsum(Node &node) : node(node), graph(node.graph) {
    std::string equation = node.getString("equation");
    std::erase(equation, ' ');
    auto [left, right] = StringRef(equation).split("->");
    SmallVector<StringRef> terms;
    left.split(terms, ',');
    SmallVector<Value> inputs = node.getInputs();
    requireSameElementType(inputs);
    if (terms.size() != inputs.size())
      refuse("the equation {0} has {1} terms for {2} inputs", quote(equation), terms.size(),
             inputs.size());
    for (auto [term, input] : llvm::zip(terms, inputs))
      addOperand(term, input);
    int ellipsisRank = sizes.empty() ? 0 : std::max(-sizes.begin()->first, 0);
    output = StringRef(equation).contains("->") ? parseTerm(right, ellipsisRank) : listUnrepeated();
    for (Label label : output)
      if (!sizes.contains(label) || llvm::count(output, label) > 1)
        refuse(DiagnosticCode::UnsupportedAttribute,
               "the output of {0} must have each label once, and only those of the inputs",
               quote(equation));
  }

  Value build() {
    for (Operand &operand : operands)
      operand = takeDiagonals(
          {node.broadcastTo(operand.value, getSizes(operand.labels)), operand.labels});
    Operand result = operands.front();
    for (size_t next = 1; next < operands.size(); ++next)
      result = multiply(result, operands[next], [&](Label label) {
        return llvm::is_contained(output, label) ||
               llvm::any_of(llvm::drop_begin(operands, next + 1),
                            [&](const Operand &later) { return later.has(label); });
      });
    return transpose(sumOut(result, [&](Label label) { return llvm::is_contained(output, label); }),
                     output);
  }

private:
  /// Whether the output or a later operand has the label, so that it must not be summed over yet.
  using IsNeeded = function_ref<bool(Label)>;

  void addOperand(StringRef term, Value input) {
    Labels labels = parseTerm(term, int(getRank(input)) - int(term.size()) + 3);
    if (int64_t(labels.size()) != getRank(input))
      refuse("the term {0} does not fit an input of shape {1}", quote(term),
             toString(getShape(input)));
    for (auto [label, size] : llvm::zip(labels, getShape(input)))
      sizes[label] =
          node.broadcastShapes(sizes.try_emplace(label, size).first->second, size).front();
    operands.push_back({input, labels});
  }

  /// Returns the output's labels for an equation without "->": the ellipsis, and then the letters
  /// that appear only once, in alphabetical order.
  Labels listUnrepeated() const {
    Labels labels;
    for (const auto &[label, _] : sizes) {
      int64_t count = 0;
      for (const Operand &operand : operands)
        count += llvm::count(operand.labels, label);
      if (label < 0 || count == 1)
        labels.push_back(label);
    }
    return labels;
  }

  Shape getSizes(ArrayRef<Label> labels) const {
    return llvm::map_to_vector<4>(labels, [&](Label label) { return sizes.at(label); });
  }

  /// Merges the axes that have the same label into their diagonal, as in "ii->i".
  Operand takeDiagonals(const Operand &operand) {
    Operand distinct = {nullptr,
                        llvm::to_vector(llvm::SetVector<Label>(llvm::from_range, operand.labels))};
    if (distinct.labels.size() == operand.labels.size())
      return operand;
    auto indices = llvm::map_to_vector(operand.labels, [&](Label label) {
      return graph.iota(getSizes(distinct.labels), distinct.find(label));
    });
    return {graph.gather(operand.value, indices, 0), distinct.labels};
  }

  /// Sums over the axes whose labels are not needed, and drops them.
  Operand sumOut(const Operand &operand, IsNeeded isNeeded) {
    Labels kept = llvm::filter_to_vector(operand.labels, isNeeded);
    auto axes = llvm::filter_to_vector(llvm::seq(getRank(operand.value)), [&](int64_t axis) {
      return !isNeeded(operand.labels[axis]);
    });
    return {graph.reshape(graph.reduce(ReduceKind::Sum, operand.value, axes), getSizes(kept)),
            kept};
  }

  Value transpose(const Operand &operand, ArrayRef<Label> order) {
    return graph.transpose(operand.value, llvm::map_to_vector(order, [&](Label label) {
                             return operand.find(label);
                           }));
  }

  /// Transposes and reshapes `operand` so that each group of labels becomes one axis.
  Value arrange(const Operand &operand, ArrayRef<Labels> groups) {
    Labels order;
    Shape shape;
    for (const Labels &group : groups) {
      order.append(group);
      shape.push_back(product(getSizes(group)));
    }
    return graph.reshape(transpose(operand, order), shape);
  }

  /// Contracts two operands. A label of only one becomes the matmul's rows or columns. A label of
  /// both becomes a batch axis if it is still needed, and otherwise part of the reduction depth.
  Operand multiply(Operand lhs, Operand rhs, IsNeeded isNeeded) {
    lhs = sumOut(lhs, [&](Label label) { return isNeeded(label) || rhs.has(label); });
    rhs = sumOut(rhs, [&](Label label) { return isNeeded(label) || lhs.has(label); });
    Labels batch, rows, depth;
    for (Label label : lhs.labels)
      (!rhs.has(label) ? rows : isNeeded(label) ? batch : depth).push_back(label);
    Labels columns =
        llvm::filter_to_vector(rhs.labels, [&](Label label) { return !lhs.has(label); });
    Value left = arrange(lhs, {batch, rows, depth}), right = arrange(rhs, {batch, depth, columns});
    Shape shape = {getShape(left)[0], getShape(left)[1], getShape(right)[2]};
    Value result = depth.empty()   ? graph.mul(graph.broadcast(left, shape), right)
                   : batch.empty() ? graph.matmul(left, graph.squeeze(right, 0))
                                   : graph.matmul(left, right);
    auto labels = llvm::to_vector(llvm::concat<Label>(batch, rows, columns));
    return {graph.reshape(result, getSizes(labels)), labels};
  }

  Node &node;
  GraphBuilder &graph;
  SmallVector<Operand> operands;
  std::map<Label, Dim> sizes;
  Labels output;
};

Outputs convertEinsum(Node &node) { return Einsum(node).build(); }

} // namespace

void registerEinsumOps(OpRegistry &registry) {
  registry.add(onnxDomain, {"Einsum", convertEinsum});
}

} // namespace dropforge
