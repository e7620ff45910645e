// The transforms of Winograd's convolution.
//
// Winograd's algorithm F(m x m, r x r) computes a tile of m x m output pixels from p x p input
// pixels, where p = m + r - 1. It takes p * p multiplications for each pair of channels, where the
// direct method takes m * m * r * r: for F(4 x 4, 3 x 3), 36 in place of 144. With `d` an input
// tile and `g` the filter, in the letters of Lavin and Gray (2016):
//
//   U = G g Gᵀ              the filter transform, at compile time for a constant filter
//   V = Bᵀ d B              the input transform
//   M = sum of U ⊙ V        over the input channels: one GEMM for each of the p * p *points*
//   Y = Aᵀ M A              the output transform
//
// `--df-winograd` chooses m, and puts the matrices in the ops' attributes. All three transforms
// have the form `matrix * tile * transpose(matrix)`, so one class emits them. A vector's lanes run
// along the channels, which are all transformed alike, so there are no shuffles. The matrix is a
// constant, so multiplying by it unrolls into one multiply-add for each entry that is not zero.

#ifndef DROPFORGE_CODEGEN_CPU_WINOGRAD_TILETRANSFORM_H
#define DROPFORGE_CODEGEN_CPU_WINOGRAD_TILETRANSFORM_H

#include "codegen/CPU/EvenSplit.h"
#include "codegen/CPU/Winograd/OutputTile.h"

namespace dropforge {

/// Emits `matrix * tile * transpose(matrix)` in two passes, for one piece of the channels at a
/// time. The first multiplies each column of the tile by `matrix`, onto the stack. The second
/// multiplies each row of that.
///
/// A `tile` argument is an index into `[batch, tiles down, tiles across]`.
class TileTransform {
public:
  /// Loads a vector of one pixel's channels, which are counted from the first of the piece.
  using Reader = std::function<Value(const Dim &channel, const Lanes &)>;
  /// Locates the pixel at `row` and `column` of a tile, outside the loop over its channels.
  using Source = std::function<Reader(ArrayRef<Dim> tile, const Dim &row, const Dim &column,
                                      const Dim &firstChannel)>;
  /// Takes one vector of a transformed tile. Its channels are counted from the image's first.
  using Sink = std::function<void(ArrayRef<Dim> tile, const Dim &row, const Dim &column,
                                  const Dim &channel, const Lanes &, Value)>;

  /// An input or filter transform. `image` gives the element type and the number of channels.
  TileTransform(KernelBuilder &builder, Value image, DenseElementsAttr matrix, Source source,
                Sink sink);
  /// An output transform. `OutputTile` checks its pixels, and stores them as the result of
  /// `direct`.
  TileTransform(KernelBuilder &builder, const DirectConv &direct, DenseElementsAttr matrix,
                Source source);

  /// The `Source` for tiles of `image` that start every `stride` pixels, the first at `-low`.
  /// Pixels outside the image are zero.
  static Source readImage(KernelBuilder &builder, Value image, int64_t stride,
                          ArrayRef<int64_t> low);

  /// Emits a whole kernel, whose tasks transform a grid of `tiles`.
  void emitKernel(ArrayRef<Dim> tiles);
  /// Transforms all channels of one tile, as a part of another schedule's task.
  void apply(ArrayRef<Dim> tile);

private:
  void applyToPiece(ArrayRef<Dim> tile, const Dim &piece);
  /// The first pass. For an output transform it returns a vector whose lanes add up to the sum of
  /// the absolute values of all that it has read, which `OutputTile` needs.
  Value transformColumns(ArrayRef<Dim> tile, const Dim &firstChannel, int64_t channels);
  /// The second pass, for one vector of channels: returns each pixel of `row` of the result.
  Values transformRow(const Dim &row, const Dim &channel, const Lanes &lanes);
  /// Multiplies `matrix` by the column whose entries `read` gives.
  Values multiply(function_ref<Value(int64_t)> read);
  /// Adds the absolute values of `terms` as a tree, which keeps the chain of additions short.
  Value addMagnitudes(ArrayRef<Value> terms);
  /// An offset into `halfTransformed`.
  Dim getOffset(const Dim &row, const Dim &column, const Dim &channel) const {
    return (row * inputSide + column) * channelPieces.length + channel;
  }

  KernelBuilder &builder;
  Arithmetic math;
  Source source;
  Sink sink;
  SmallVector<double> matrix; ///< `[outputSide, inputSide]`
  int64_t outputSide, inputSide, width;
  EvenSplit channelPieces;
  Value halfTransformed; ///< The first pass's result: `[outputSide, inputSide, channels]`.
  std::optional<OutputTile> output; ///< Replaces the `sink` in an output transform.
};

} // namespace dropforge

#endif
