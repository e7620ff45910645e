#include "codegen/Builder/IndexMaps.h"

#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "llvm/ADT/TypeSwitch.h"

namespace dropforge {

Shape reshapeIndex(ArrayRef<Dim> index, ArrayRef<Dim> from, ArrayRef<Dim> to) {
  // Split both shapes into the smallest groups of axes that have equal products, and map each group
  // on its own. An axis that the reshape leaves alone is then a group of one, and needs no
  // division.
  Shape result;
  size_t fromBegin = 0;
  for (size_t fromEnd = 1; fromEnd < from.size(); ++fromEnd) {
    ArrayRef<Dim> group = from.slice(fromBegin, fromEnd - fromBegin),
                  rest = to.drop_front(result.size());
    for (size_t count = 0; count <= rest.size(); ++count)
      if (product(group) == product(rest.take_front(count))) {
        result.append(delinearize(linearize(index.slice(fromBegin, group.size()), group),
                                  rest.take_front(count)));
        fromBegin = fromEnd;
        break;
      }
  }
  result.append(delinearize(linearize(index.drop_front(fromBegin), from.drop_front(fromBegin)),
                            to.drop_front(result.size())));
  return result;
}

std::optional<Shape> getSourceIndex(Operation *op, ArrayRef<Dim> index) {
  Shape source(index);
  return TypeSwitch<Operation *, std::optional<Shape>>(op)
      .Case([&](RebindOp) { return source; })
      .Case([&](BroadcastOp broadcast) {
        Shape shape = getShape(broadcast.getInput());
        source.assign(index.take_back(shape.size()));
        for (auto [position, size] : llvm::zip(source, shape))
          if (size == 1)
            position = 0;
        return source;
      })
      .Case([&](StretchOp stretch) {
        for (auto [position, size, target] :
             llvm::zip(source, getShape(stretch.getInput()), getShape(stretch)))
          if (size != target)
            position = position * min(size - 1, 1);
        return source;
      })
      .Case([&](ReshapeOp reshape) {
        return reshapeIndex(index, getShape(reshape), getShape(reshape.getInput()));
      })
      .Case(
          [&](TransposeOp transpose) { return permute(index, invert(transpose.getPermutation())); })
      .Case([&](SliceOp slice) {
        for (auto [position, start, step] :
             llvm::zip(source, slice.getStart().getDims(), slice.getStep()))
          position = start + position * step;
        return source;
      })
      .Case([&](PadOp pad) {
        for (auto [position, low] : llvm::zip(source, pad.getLow().getDims()))
          position = position - low;
        return source;
      })
      .Case([&](PackOp pack) {
        Dim column = source.pop_back_val(), row = source.pop_back_val(),
            panel = source.pop_back_val();
        source.append({row, panel * getShape(pack).back() + column});
        return source;
      })
      .Default(std::nullopt);
}

} // namespace dropforge
