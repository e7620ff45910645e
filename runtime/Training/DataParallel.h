// Data-parallel training: each rank holds a whole copy of the trainer, and gets a shard of each
// batch. All ranks apply the same gradient, so their copies stay identical, bit for bit.
//
// A backward pass on several ranks is:
//
//                 rendezvous 1                                     rendezvous 2
//                      |                                                |
//   rank 0  count terms|forward..|backward.....................|wait... |commit
//   rank 1  count terms|forward..|backward..................|wait...... |commit
//   network            |             [bucket 0][bucket 1] .. [bucket n] |
//
// 1. Each rank counts the terms of its shard's loss, without running the model. The first
//    rendezvous adds up those counts, and checks that the ranks agree on the step, the seed and the
//    hyperparameters.
// 2. Each rank runs the pass with its loss scaled by its share of the terms. The sum of the ranks'
//    gradients is then the gradient of the whole batch, even if the shards are unequal.
// 3. The gradients are allreduced in buckets while the pass goes on. See GradientAllReduce.h.
// 4. The second rendezvous adds up the loss, and tells every rank if any pass has failed.
//
// Up to there only pending buffers have changed. A rank whose pass fails, on a NaN or a bad index,
// still joins every allreduce, so that no rank hangs. All then throw its error at the second
// rendezvous, discard the pending buffers, and can go on with the next batch. Communicator.h
// explains rendezvous, and what happens when a rank does not answer at all.

#ifndef DROPFORGE_RUNTIME_TRAINING_DATAPARALLEL_H
#define DROPFORGE_RUNTIME_TRAINING_DATAPARALLEL_H

#include "runtime/Training/GradientAllReduce.h"

namespace dropforge::runtime {

class Trainer;

struct Measurement : DfMetrics {
  double labels; ///< For cross-entropy, how many labels are not ignored.
};

/// The collective forms of a trainer's operations. Each `shard` is this rank's part of a batch, and
/// each result is that of the whole batch.
class DataParallel {
public:
  /// Fails if the module's loss cannot be split over shards. Does not communicate.
  DataParallel(Trainer &trainer, std::shared_ptr<Communicator> communicator);
  /// Gives every rank the seed of rank 0, and sets up the allreduce of gradients.
  void connect();

  Communicator &getCommunicator() const { return *communicator; }
  /// The claims for a rendezvous at which this trainer, and no other, does `activity`.
  std::string makeClaims(std::string_view activity) const;

  /// Leaves the gradients in the trainer's target buffers, and returns the loss.
  double runBackwardPass(Tensors shard, double scale);
  double countTerms(Tensors shard);
  Measurement measure(Tensors shard);
  /// Fails on all ranks unless `prepare` succeeds on all, and all would make the same update.
  void agreeOnUpdate(const std::function<void()> &prepare);
  /// Fails on all ranks unless all are about to write the same, valid `values` to variables.
  void agreeOnValues(std::span<const DfTensor> values) const;

private:
  /// `makeClaims`, and the seed, the counters and the hyperparameters, on which a step depends.
  std::string makeStepClaims(std::string_view activity) const;
  bool isLossASum() const;

  Trainer &trainer;
  std::shared_ptr<Communicator> communicator;
  int trainerNumber = 0;
  std::optional<GradientAllReduce> allReduce;
};

} // namespace dropforge::runtime

#endif
