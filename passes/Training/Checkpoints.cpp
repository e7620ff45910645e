#include "passes/Training/Checkpoints.h"

#include <numeric>

namespace dropforge {
namespace {

struct Segments {
  SmallVector<size_t> cuts;
  double peak = 0;
};

/// `live[t]` is the size of a cut after time `t`, and `saved[t]` that of all the activations up to
/// there which the backward pass reads.
Segments cutGreedily(ArrayRef<double> live, ArrayRef<double> saved, double limit) {
  Segments segments;
  double checkpoints = 0, before = 0;
  auto reach = [&](double bytes) {
    return size_t(llvm::lower_bound(saved, before + bytes) - saved.begin());
  };
  while (saved.back() - before > limit) {
    // The earliest of equal cuts directly follows a matmul, which then need not run again.
    size_t first = reach(limit / 2), end = std::max(reach(limit), first + 1);
    size_t cut = std::min_element(live.begin() + first, live.begin() + end) - live.begin();
    segments.cuts.push_back(cut);
    segments.peak = std::max(segments.peak, checkpoints + saved[cut] - before);
    checkpoints += live[cut];
    before = saved[cut];
  }
  segments.peak = std::max(segments.peak, checkpoints + saved.back() - before);
  return segments;
}

} // namespace

SmallVector<size_t> chooseCuts(ArrayRef<Activation> activations, size_t length) {
  constexpr double limitRatio = 0.9;
  constexpr int limitCount = 64;
  SmallVector<double> live(length), saved(length);
  for (const Activation &activation : activations) {
    live[activation.written] += activation.bytes;
    live[activation.lastRead] -= activation.bytes;
    saved[activation.written] += activation.isSaved ? activation.bytes : 0;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  std::partial_sum(saved.begin(), saved.end(), saved.begin());

  Segments best = {{}, saved.back()};
  for (int attempt : llvm::seq(1, saved.back() > 0 ? limitCount : 1)) {
    Segments segments = cutGreedily(live, saved, saved.back() * std::pow(limitRatio, attempt));
    if (segments.peak < best.peak)
      best = segments;
  }
  return best.cuts;
}

} // namespace dropforge
