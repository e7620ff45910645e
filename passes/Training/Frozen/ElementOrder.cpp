#include "passes/Training/Frozen/ElementOrder.h"

namespace dropforge {

void ElementOrder::append(Loop inner) {
  if (inner.size == 1)
    return;
  if (!loops.empty() && loops.back().stride == inner.size * inner.stride)
    inner.size *= loops.pop_back_val().size;
  loops.push_back(inner);
}

std::optional<ElementOrder> ElementOrder::transpose(ArrayRef<int64_t> shape,
                                                    ArrayRef<int64_t> permutation) const {
  // Each axis, from the last, takes the innermost of the loops that are left.
  SmallVector<Loop> left = loops;
  SmallVector<SmallVector<Loop>> byAxis(shape.size());
  for (size_t axis : llvm::reverse(llvm::seq(shape.size())))
    for (int64_t wanted = shape[axis]; wanted > 1;) {
      auto [size, stride] = left.pop_back_val();
      int64_t taken = std::min(size, wanted);
      if (std::max(size, wanted) % taken != 0)
        return std::nullopt;
      if (taken < size)
        left.push_back({size / taken, stride * taken});
      byAxis[axis].push_back({taken, stride});
      wanted /= taken;
    }
  ElementOrder result(1);
  for (int64_t axis : permutation)
    for (Loop loop : llvm::reverse(byAxis[axis]))
      result.append(loop);
  return result;
}

SmallVector<int64_t> ElementOrder::sortByStride() const {
  auto numbers = llvm::to_vector(llvm::seq(int64_t(loops.size())));
  std::ranges::sort(numbers, std::greater(), [&](int64_t loop) { return loops[loop].stride; });
  return numbers;
}

HostTensor ElementOrder::apply(const HostTensor &original) const {
  SmallVector<int64_t> sorted = sortByStride();
  return original.reshape(permute(getSizes(), sorted)).transpose(invert(sorted));
}

Value ElementOrder::apply(GraphBuilder &graph, Value original) const {
  SmallVector<int64_t> sorted = sortByStride();
  Shape shape = permute(llvm::to_vector_of<Dim>(getSizes()), sorted);
  return graph.transpose(graph.reshape(original, shape), invert(sorted));
}

Value ElementOrder::undo(GraphBuilder &graph, Value ordered) const {
  return graph.transpose(graph.reshape(ordered, llvm::to_vector_of<Dim>(getSizes())),
                         sortByStride());
}

} // namespace dropforge
