#include "codegen/CPU/CpuBuilder.h"

namespace dropforge {

void CpuBuilder::forEachPixel(ArrayRef<Dim> image, Type elementType, int64_t workPerElement,
                              function_ref<void(ArrayRef<Dim>, const Lanes &)> body) {
  // Most of a window's reads hit the cache, so a task can do more than one that streams memory.
  int64_t workPerTask = 4 * Target::elementsPerTask;
  ArrayRef<Dim> rows = image.drop_back(2);
  Dim length = image[rows.size()], workPerRow = length * image.back() * workPerElement;
  distribute(product(rows), floorDiv(workPerTask, max(workPerRow, 1)), [&](const Dim &row) {
    Shape outer = unravel(row, rows);
    loop(0, length, length, [&](const Dim &column) {
      loopVectors(image.back(), chooseChannelWidth(*this, elementType),
                  [&](const Dim &channel, const Lanes &lanes) {
                    Shape index = outer;
                    index.append({column, channel});
                    body(index, lanes);
                  });
    });
  });
}

} // namespace dropforge
