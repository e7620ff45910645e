// Chooses the codes and scales of float weights, from the weights alone.

#ifndef DROPFORGE_PASSES_QUANTIZE_ROUNDWEIGHTS_H
#define DROPFORGE_PASSES_QUANTIZE_ROUNDWEIGHTS_H

#include "dropforge/IR/HostTensor.h"

namespace dropforge {

/// Signed codes with the shape of the weights, whose zero point is 0.
struct RoundedWeights {
  HostTensor codes, scales;
};

// Each of these takes a matrix of floats, and gives nothing if one of them is not finite.

/// `i8` codes of magnitudes up to `largestCode`, with `[1, columns]` scales.
std::optional<RoundedWeights> roundByColumn(const HostTensor &matrix, int largestCode);
/// `i8` codes, with `[rows, 1]` scales.
std::optional<RoundedWeights> roundByRow(const HostTensor &matrix);
/// `i4` codes, with a scale for each `block` rows of each column. The scales are `bf16`, which
/// saves a tenth of the bytes and loses nothing, since the codes are chosen for the rounded scales.
std::optional<RoundedWeights> roundByBlock(const HostTensor &matrix, int64_t block);

} // namespace dropforge

#endif
