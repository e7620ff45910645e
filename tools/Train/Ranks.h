// The processes of one training run. Without a launcher there is one.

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
  size_t getOwn() const { return df_communicator_rank(get()); }
  size_t getCount() const { return df_communicator_size(get()); }
  /// The first alone reports, and writes files.
  bool isFirst() const { return getOwn() == 0; }

  /// Where this rank's part of `count` items starts and ends.
  std::pair<size_t, size_t> share(size_t count) const {
    std::pair<size_t, size_t> part;
    df_communicator_share(get(), count, &part.first, &part.second);
    return part;
  }

  void agree(const std::string &claims) const {
    call(df_communicator_agree, get(), claims.c_str());
  }
  void sum(std::span<double> values) const {
    call(df_communicator_sum, get(), values.data(), values.size());
  }

  /// Runs each rank's `job`. If one fails, all do, and the first says why.
  void run(const std::function<void()> &job) const;

private:
  Handle<DfCommunicator> communicator;
};

} // namespace dropforge

#endif
