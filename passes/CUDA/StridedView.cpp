#include "passes/CUDA/StridedView.h"

#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"

namespace dropforge {

static Shape findReshapedIndex(ArrayRef<Dim> index, ArrayRef<Dim> from, ArrayRef<Dim> to) {
  auto listAxes = [](ArrayRef<Dim> shape) {
    return llvm::filter_to_vector(llvm::seq(shape.size()),
                                  [&](size_t axis) { return shape[axis] != 1; });
  };
  SmallVector<size_t> before = listAxes(from), after = listAxes(to);
  if (!llvm::equal(before, after, [&](size_t lhs, size_t rhs) { return from[lhs] == to[rhs]; }))
    return delinearize(linearize(index, from), to);
  // Adding or removing axes of size 1 needs no division, and so no bounds on the index.
  Shape result(to.size(), 0);
  for (auto [source, destination] : llvm::zip(before, after))
    result[destination] = index[source];
  return result;
}

std::optional<Shape> findSourceIndex(Operation *op, ArrayRef<Dim> index) {
  if (!isa_and_nonnull<ReshapeOp, RebindOp, TransposeOp, BroadcastOp, SliceOp>(op))
    return std::nullopt;
  Shape source = getShape(op->getOperand(0));
  if (isa<ReshapeOp>(op))
    return findReshapedIndex(index, getShape(op->getResult(0)), source);
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return permute(index, invert(transpose.getPermutation()));
  Shape result(index.take_back(source.size()));
  auto slice = dyn_cast<SliceOp>(op);
  for (auto [axis, own] : llvm::enumerate(result))
    if (slice)
      own = slice.getStart().getDims()[axis] + own * slice.getStep()[axis];
    else if (source[axis] == 1)
      own = 0;
  return result;
}

bool StridedView::isAligned(size_t contiguous) const {
  int64_t elements = 16 / getElementBytes(base.getType());
  return mod(offset, elements) == 0 && llvm::all_of(llvm::enumerate(strides), [&](auto axis) {
           return axis.index() == contiguous || mod(axis.value(), elements) == 0;
         });
}

/// Null unless `position` is a linear function of the `variables`, of which some are just 0.
static std::optional<StridedView> matchLinear(Value base, const Dim &position,
                                              ArrayRef<Dim> variables) {
  auto evaluate = [&](const Dim &chosen) {
    return position.substitute([&](const Dim &atom) {
      return llvm::is_contained(variables, atom) ? std::optional<Dim>(atom == chosen)
                                                 : std::nullopt;
    });
  };
  StridedView view = {base, evaluate(0), {}};
  Dim rebuilt = view.offset;
  for (const Dim &variable : variables) {
    view.strides.push_back(evaluate(variable) - view.offset);
    rebuilt = rebuilt + view.strides.back() * variable;
  }
  return rebuilt == position ? std::optional(view) : std::nullopt;
}

std::optional<StridedView> findView(Value value, ArrayRef<Dim> shape,
                                    function_ref<bool(const StridedView &)> suits) {
  // An empty tensor has no index, and its sizes cannot be divided by.
  if (getElementCount(value) == 0)
    return std::nullopt;
  Shape variables;
  for (auto [axis, size] : llvm::enumerate(shape))
    variables.push_back(size == 1 ? 0 : Dim::index("axis" + std::to_string(axis), size));
  Shape index = findReshapedIndex(variables, shape, getShape(value));
  std::optional<StridedView> deepest;
  while (std::optional<Shape> source = findSourceIndex(value.getDefiningOp(), index)) {
    value = value.getDefiningOp()->getOperand(0);
    index = *source;
    if (std::optional<StridedView> view =
            matchLinear(value, linearize(index, getShape(value)), variables);
        view && suits(*view))
      deepest = view;
  }
  return deepest;
}

} // namespace dropforge
