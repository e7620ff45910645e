#include "codegen/CPU/Gemm/ImplicitIm2col.h"

namespace dropforge {

Patches::Patches(WindowAttr window, int64_t groups, Shape imageShape)
    : window(window), image(std::move(imageShape)), taps(window.getSize()),
      channels(floorDiv(image.back(), groups)), runLength(channels) {
  // Without gaps or padding, the taps along the last axis make one longer run.
  if (groups == 1 && window.getDilation().back() == 1 && window.getLow().back() == 0 &&
      window.getHigh().back() == 0)
    runLength = channels * std::exchange(taps.back(), 1);
}

Patches::Run Patches::find(KernelBuilder &builder, const Dim &group, Shape pixel,
                           const Dim &run) const {
  Value isInside = builder.isLess(0, 1);
  for (auto [axis, tap] : llvm::enumerate(delinearize(run, taps))) {
    Dim &position = pixel[axis + 1];
    position = position * window.getStride()[axis] + tap * window.getDilation()[axis] -
               window.getLow()[axis];
    if (window.getLow()[axis] != 0 || window.getHigh()[axis] != 0)
      isInside = builder.createOrFold<arith::AndIOp>(isInside,
                                                     builder.isWithin(position, image[axis + 1]));
  }
  pixel.push_back(group * channels);
  return {linearize(pixel, image), isInside};
}

} // namespace dropforge
