// The direct convolution of one pixel, which repairs a pixel that Winograd's algorithm has spoilt.
// OutputTile.h says when that happens. It is rare, so this code is written to be small, not fast.

#ifndef DROPFORGE_CODEGEN_CPU_WINOGRAD_DIRECTCONV_H
#define DROPFORGE_CODEGEN_CPU_WINOGRAD_DIRECTCONV_H

#include "codegen/Builder/KernelBuilder.h"

namespace dropforge {

/// The convolution that a Winograd op stands for, by its untransformed operands.
struct DirectConv {
  Operation *op; ///< The `df.winograd_output` or `df.winograd_conv`.
  Value image;
  /// The packed filter. With `isFilterGradient`, the gradient of the convolution's result.
  Value factor;
  ArrayRef<int64_t> low; ///< The padding above and to the left of the image.
  /// Whether the result is the filter's gradient, as `[channels/groups, taps, taps, outputs]`. A
  /// "pixel" is then one tap of one input channel.
  bool isFilterGradient = false;
};

/// Some consecutive channels of one pixel of the result, and where to put them.
struct DirectPixel {
  Shape index; ///< Into the result, without the channel.
  Dim firstChannel;
  int64_t channels;
  Value buffer; ///< On the stack. The channels go to `offset` and on.
  Dim offset;
  /// An `i1` that is true if the operands are known to be finite. An input of zero then adds
  /// nothing, and can be skipped. Otherwise it must be multiplied, since 0 * inf is NaN.
  Value isFinite;
};

/// Computes `pixel` of `conv`, whose filter has `taps` x `taps` taps, as a plain sum of products.
void emitDirectPixel(KernelBuilder &builder, const DirectConv &conv, int64_t taps,
                     const DirectPixel &pixel);

} // namespace dropforge

#endif
