#include "codegen/CPU/CpuBuilder.h"

namespace dropforge {

Values CpuBuilder::loopVectorsCarrying(const Dim &size, int64_t width, ValueRange initial,
                                       function_ref<Values(Dim, const Lanes &, ValueRange)> body) {
  Dim whole = floorDiv(size, width), rest = size - whole * width;
  Values carried =
      loopCarrying(0, whole, whole, initial, [&](const Dim &vector, ValueRange values) {
        Lanes lanes = makeLanes(width);
        return body(vector * width + lanes.lane, lanes, values);
      });
  if (rest == 0)
    return carried;

  // A remainder of known length is a shorter vector. Any other is a full vector with a mask.
  Lanes lanes = makeLanes(rest.getStatic().value_or(width));
  if (rest.isStatic())
    return body(whole * width + lanes.lane, lanes, carried);
  auto emitMasked = [&] {
    lanes.mask =
        vector::CreateMaskOp::create(*this, VectorType::get(width, getI1Type()), emit(rest));
    return body(let(whole) * width + lanes.lane, lanes, carried);
  };
  return branch(isLess(0, rest), emitMasked, [&] { return carried; });
}

void CpuBuilder::distributePixels(ArrayRef<Dim> image, int64_t workPerElement,
                                  function_ref<void(ArrayRef<Dim>)> body) {
  // Most of a window's reads hit the cache, so a task can do more than one that streams memory.
  int64_t workPerTask = 4 * elementsPerTask;
  ArrayRef<Dim> rows = image.drop_back(2);
  Dim length = image[rows.size()], workPerRow = length * image.back() * workPerElement;
  distribute(product(rows), floorDiv(workPerTask, max(workPerRow, 1)), [&](const Dim &row) {
    Shape pixel = unravel(row, rows);
    pixel.emplace_back();
    loop(0, length, length, [&](const Dim &column) {
      pixel.back() = column;
      body(pixel);
    });
  });
}

} // namespace dropforge
