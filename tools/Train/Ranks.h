// The ranks of a data-parallel training run. Without a launcher such as mpirun, there is only one.

#ifndef DROPFORGE_TOOLS_TRAIN_RANKS_H
#define DROPFORGE_TOOLS_TRAIN_RANKS_H

#include "tools/Common/Runtime.h"

#include <functional>
#include <span>

namespace dropforge {

class Ranks {
public:
  explicit Ranks(double timeout)
      : communicator(create(df_communicator_create, df_communicator_release, nullptr, timeout)) {}

  DfCommunicator *get() const { return communicator.get(); }
  size_t getRank() const { return df_communicator_rank(get()); }
  size_t getCount() const { return df_communicator_size(get()); }
  /// Only the first rank prints and writes files.
  bool isFirst() const { return getRank() == 0; }

  /// Where this rank's part of `count` items starts and ends.
  std::pair<size_t, size_t> share(size_t count) const {
    std::pair<size_t, size_t> part;
    df_communicator_share(get(), count, &part.first, &part.second);
    return part;
  }

  /// Collective. Throws unless all ranks give the same lines, such as "has 60000 examples".
  void agree(const std::string &claims) const {
    call(df_communicator_agree, get(), claims.c_str());
  }
  /// Collective. Replaces each value by its sum over the ranks.
  void allReduce(std::span<double> values) const {
    call(df_communicator_sum, get(), values.data(), values.size());
  }

  /// Runs `job`, and then leaves the communicator. If the job fails on any rank, this throws on
  /// all, and only the first rank's exception has a message.
  void run(const std::function<void()> &job) const;

private:
  Handle<DfCommunicator> communicator;
};

} // namespace dropforge

#endif
