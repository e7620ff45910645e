// Einsum, as one matrix product for each operand after the first.

#include "lib/Onnx/Node.h"

namespace dropforge {
namespace {

/// A letter, or for an axis of the ellipsis, minus its distance from the end of that.
using Label = int;
using Labels = SmallVector<Label>;

struct Operand {
  Value value;
  Labels labels;

  bool has(Label label) const { return llvm::is_contained(labels, label); }
  int64_t find(Label label) const { return llvm::find(labels, label) - labels.begin(); }
};

/// The ellipsis, if there is one, gets `hidden` axes.
Labels parseTerm(StringRef term, int hidden) {
  auto [before, after] = term.split("...");
  if (!llvm::all_of(llvm::concat<const char>(before, after), llvm::isAlpha))
    refuse("the term {0} must have only letters and one ellipsis", quote(term));
  Labels labels(before.begin(), before.end());
  if (term.contains("..."))
    llvm::append_range(labels, llvm::seq(-std::max(hidden, 0), 0));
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
    int hidden = sizes.empty() ? 0 : std::max(-sizes.begin()->first, 0);
    output = StringRef(equation).contains("->") ? parseTerm(right, hidden) : listUnrepeated();
    for (Label label : output)
      if (!sizes.contains(label) || llvm::count(output, label) > 1)
        refuse("the output of {0} must have each label once, and only those of the inputs",
               quote(equation));
  }

  Value build() {
    for (Operand &operand : operands)
      operand =
          takeDiagonals({node.expand(operand.value, getSizes(operand.labels)), operand.labels});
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
  using IsNeeded = function_ref<bool(Label)>;

  void addOperand(StringRef term, Value input) {
    Labels labels = parseTerm(term, int(getRank(input)) - int(term.size()) + 3);
    if (int64_t(labels.size()) != getRank(input))
      refuse("the term {0} does not fit an input of shape {1}", quote(term),
             toString(getShape(input)));
    for (auto [label, size] : llvm::zip(labels, getShape(input)))
      sizes[label] = node.unify(sizes.try_emplace(label, size).first->second, size).front();
    operands.push_back({input, labels});
  }

  /// Without an arrow, the output has the ellipsis and then the letters that appear once, in order.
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

  /// One axis for each group of labels.
  Value arrange(const Operand &operand, ArrayRef<Labels> groups) {
    Labels order;
    Shape shape;
    for (const Labels &group : groups) {
      order.append(group);
      shape.push_back(product(getSizes(group)));
    }
    return graph.reshape(transpose(operand, order), shape);
  }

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

void addEinsumConverters(ConverterTable &table) {
  table.insert({
      {"Einsum", convertEinsum},
  });
}

} // namespace dropforge
