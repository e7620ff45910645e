// The end of Winograd's output transform, which finds and repairs the pixels that it has spoilt.
//
// In a direct convolution an output pixel depends only on the inputs under its window. Winograd's
// algorithm mixes all inputs of a tile into each of its products M, and relies on the inputs
// outside a pixel's window to cancel in the output transform. In floating point they do not quite:
//
// - One infinite or NaN input makes NaN of pixels whose windows do not contain it.
// - One huge input leaves in each pixel a rounding error in proportion to the products. That swamps
//   the pixels whose true values are small.
//
// Both show in the magnitude of the products, which the transform adds up as it reads them. A pixel
// is *accurate* if at least one of its channels reaches a *bound*, which is a fixed share of the
// products' mean magnitude. The rounding error is then small beside the pixel's largest channel.
// Any other pixel is computed again by `emitDirectPixel`.
//
// Nearly always, the first vector of channels already shows each pixel to be accurate. That is
// tested first, and the tile then goes straight to the epilogue.

#ifndef DROPFORGE_CODEGEN_CPU_WINOGRAD_OUTPUTTILE_H
#define DROPFORGE_CODEGEN_CPU_WINOGRAD_OUTPUTTILE_H

#include "codegen/CPU/Winograd/DirectConv.h"

namespace dropforge {

/// Checks and repairs the pixels of an output tile, and runs the epilogue on them.
class OutputTile {
public:
  /// The tile has `side` x `side` pixels, and comes from `points` x `points` products. `emit` will
  /// get at most `maxChannels` channels at a time.
  OutputTile(KernelBuilder &builder, const DirectConv &direct, int64_t side, int64_t points,
             int64_t maxChannels);

  /// Emits one vector of channels for each pixel in a row of the tile.
  using RowSource = function_ref<Values(const Dim &row, const Dim &channel, const Lanes &)>;

  /// Handles `channels` channels of `tile`, from `firstChannel` on. The lanes of `magnitude` add up
  /// to the sum of the absolute values of those channels' products.
  void emit(ArrayRef<Dim> tile, const Dim &firstChannel, int64_t channels, Value magnitude,
            RowSource transformRow);

private:
  /// The channels of one tile that `emit` is working on.
  struct Piece {
    ArrayRef<Dim> tile;
    Dim firstChannel;
    int64_t channels;
    Dim rows, columns; ///< How many of the tile's lie inside the result.
    Value bound;       ///< What the largest channel of an accurate pixel reaches.
    Value isFinite;    ///< Whether all products are finite, and far from overflowing.
  };
  struct Pixel {
    Shape index; ///< Into the result, without the channel.
    Dim offset;  ///< Of its first channel in `pixels`.
  };

  Pixel getPixel(const Dim &row, const Dim &column) const;
  /// Whether the absolute value of any lane reaches the bound.
  Value reachesBound(Value vector);
  /// The quick test: whether every pixel reaches the bound within its first vector of channels.
  Value passesQuickTest(RowSource transformRow);
  /// The slow path: puts the tile on the stack, tests all channels, and repairs the pixels that
  /// fail.
  void emitWithRepairs(RowSource transformRow);
  void storeResults(const Pixel &pixel, const Dim &channel, const Lanes &lanes, Value vector);

  KernelBuilder &builder;
  DirectConv direct;
  Arithmetic math;
  int64_t side, points, maxChannels, width;
  Value pixels; ///< The tile on the slow path: `[side, side, maxChannels]`.
  Piece piece = {};
};

} // namespace dropforge

#endif
