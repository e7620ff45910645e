// A convolution's input as a matrix that is never built: a row for each output pixel.

#ifndef DROPFORGE_CODEGEN_CPU_GEMM_IMPLICITIM2COL_H
#define DROPFORGE_CODEGEN_CPU_GEMM_IMPLICITIM2COL_H

#include "codegen/Builder/KernelBuilder.h"

namespace dropforge {

/// A row is several runs, each of which is contiguous in the image: one group's channels under one
/// tap, or under a whole line of taps.
struct Patches {
  Patches(WindowAttr window, int64_t groups, Shape imageShape);

  struct Run {
    Dim start;      ///< In the image.
    Value isInside; ///< Or else it lies in the padding.
  };
  Run find(KernelBuilder &builder, const Dim &group, Shape pixel, const Dim &run) const;

  WindowAttr window;
  Shape image, taps;
  Dim channels, runLength;
};

} // namespace dropforge

#endif
