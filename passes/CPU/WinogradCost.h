// The cost model that decides whether a convolution uses Winograd's algorithm, and with which tile.
//
// Time is counted in multiply-adds. For C input channels, K output channels, g groups, and T tiles
// of n x n points:
//
//   GEMMs        n*n * C*K/g * max(T, memory cost)
//   filter       n*n * C*K/g * memory cost           only if it is transformed in each run
//   transforms   2 * T * n*n * (C + K) * shared-cache cost
//
// Each element of the transformed filter is used once for each tile, so with few tiles the GEMMs
// wait for the filter to arrive from memory. That is the `max`. The transforms are bound by writing
// their tiles to the shared cache and reading them back. The direct method is the first line alone,
// with the filter's taps for n and one "tile" for each pixel.
//
// So few channels favour the direct method, since the transforms grow with C + K and the savings
// with C * K. Small images favour small tiles, since a larger tile has a larger transformed filter.

#ifndef DROPFORGE_PASSES_CPU_WINOGRADCOST_H
#define DROPFORGE_PASSES_CPU_WINOGRADCOST_H

#include "dropforge/IR/Target.h"
#include "passes/CPU/WinogradAlgorithm.h"

namespace dropforge {

class WinogradCost {
public:
  /// The sizes of a 2-D convolution of stride 1 with a square filter.
  struct Convolution {
    Shape output; ///< `[batch, height, width, channels]`. The number of channels must be static.
    int64_t inputChannels, groups, taps, elementBytes;
    bool hasConstantFilter; ///< If so, the filter is transformed at compile time.
    /// A narrow filter is transformed in each run even if it is constant, so that the module stays
    /// small.
    bool hasNarrowFilter;
  };

  WinogradCost(const Convolution &conv, const Target &target);

  /// The fastest algorithm, or nothing unless that is clearly faster than the direct method.
  std::optional<WinogradAlgorithm> choose() const;
  /// Whether one kernel should do all three steps, with each task keeping a few tiles in its cache.
  bool fitsOneKernel(const WinogradAlgorithm &algorithm) const;
  /// The estimates behind `choose`, as text for a remark.
  std::string describe() const;

private:
  double countTiles(int64_t side) const;
  /// The time of `area` GEMMs, each of `rows` rows, from the input to the output channels.
  double estimateGemms(double rows, double area) const;
  double estimateDirect() const;
  double estimate(const WinogradAlgorithm &algorithm) const;

  Convolution conv;
  const Target &target;
  /// The output's sizes, with a typical value in place of each symbolic one.
  int64_t images, height, width, outputChannels;
};

} // namespace dropforge

#endif
