// The last step of a Winograd convolution, which finds and repairs the pixels that it has spoilt.

#ifndef DROPFORGE_CODEGEN_CPU_WINOGRAD_OUTPUTTILE_H
#define DROPFORGE_CODEGEN_CPU_WINOGRAD_OUTPUTTILE_H

#include "codegen/Builder/KernelBuilder.h"

namespace dropforge {

/// The untransformed operands of `op`, as `df.winograd_output` describes them.
struct DirectForm {
  Operation *op;
  Value image, factor;
  ArrayRef<int64_t> low;
  bool isFilterGradient = false;
};

/// Turns some channels of one transformed tile into the kernel's results.
///
/// Winograd's algorithm mixes all inputs of a tile into its products, and relies on those outside a
/// pixel's window to cancel. They leave a rounding error in proportion to the products, or NaN. So
/// a pixel whose channels are all far smaller than the products is computed directly.
class OutputTile {
public:
  /// The tile has `side` by `side` pixels, and comes from `points` by `points` products.
  OutputTile(KernelBuilder &builder, const DirectForm &form, int64_t side, int64_t points,
             int64_t mostChannels);

  /// Gives a vector of channels for each pixel in a row of the tile.
  using RowSource = function_ref<Values(const Dim &row, const Dim &channel, const Lanes &)>;

  /// The lanes of `magnitude` add up to the sum of the products' absolute values.
  void emit(ArrayRef<Dim> tile, const Dim &firstChannel, int64_t channels, Value magnitude,
            RowSource transformRow);

private:
  /// What `emit` is working on.
  struct Piece {
    ArrayRef<Dim> tile;
    Dim firstChannel;
    int64_t channels;
    Dim rows, columns; ///< Those inside the image.
    Value bound;       ///< What a pixel's largest channel must reach.
    /// Whether the products are, in which case an input of zero adds nothing.
    Value isFinite;
  };
  struct Pixel {
    Shape index; ///< Into the result, without the channel.
    Dim offset;  ///< In `pixels`.
  };

  Pixel findPixel(const Dim &row, const Dim &column) const;
  Value reachesBound(Value vector);
  /// Whether the first vector of each pixel reaches the bound, as it nearly always does.
  Value isPlainlySound(RowSource transformRow);
  void emitWithRepairs(RowSource transformRow);
  void storeResults(const Pixel &pixel, const Dim &channel, const Lanes &lanes, Value vector);
  Value isAnyLane(Value vector);
  Value isInImage(const Dim &y, const Dim &x);
  /// The half-open range of the groups, of `columns` outputs each, that the piece overlaps.
  std::pair<Dim, Dim> findGroups(const Dim &columns) const;

  void convolve(const Pixel &pixel);
  /// The buffer and the offset of the input pixel under a tap, which are zeros in the padding.
  std::pair<Value, Dim> findTap(const Pixel &pixel, const Dim &tap);
  Value hasNonZeroInput(const Pixel &pixel, const Dim &firstInput, const Dim &inputs);
  void sumFilterGradient(const Pixel &pixel);

  KernelBuilder &builder;
  DirectForm form;
  Arithmetic math;
  int64_t side, points, taps, stride, width;
  Value pixels; ///< The tile, while it is repaired.
  Piece piece = {};
};

} // namespace dropforge

#endif
