// Running a module.

#ifndef DROPFORGE_RUNTIME_SESSION_H
#define DROPFORGE_RUNTIME_SESSION_H

#include "runtime/Arguments.h"
#include "runtime/Memory.h"
#include "runtime/Module.h"
#include "runtime/ThreadPool.h"

#include <mutex>
#include <optional>

namespace dropforge::runtime {

/// Once it has seen its largest shapes, a run allocates nothing.
class Session {
public:
  Session(std::shared_ptr<const Module> module, int threads);

  int getThreadCount() const { return threads.getSize(); }

  void setSeed(uint64_t seed, uint32_t stream);
  uint64_t getSeed() const { return key.seed; }

  void run(std::span<const DfTensor> inputs);
  /// Empty unless the last run succeeded.
  std::span<const DfTensor> getOutputs() const { return last.tensors; }
  OutputPool::Lease takeOutput(size_t index) { return std::move(last.leases[index]); }

  void setProfiling(bool enabled);
  std::span<const DfKernelProfile> getProfile() const { return profile; }

private:
  struct Outputs {
    std::vector<int64_t> dims;
    std::vector<DfTensor> tensors;
    std::vector<OutputPool::Lease> leases;
    std::vector<void *> data;

    void clear();
  };

  struct Fault : DfFault {
    int64_t launch, task;
  };

  void drawSeed();
  void plan();
  void allocateOutputs();
  static void launch(const DfCall *call, int64_t index, DfTask task, void *const *buffers,
                     int64_t count);
  [[noreturn]] void reportFault(const Fault &first) const;

  std::shared_ptr<const Module> module;
  const DfEntryPoint &entry;
  Arguments arguments;
  ThreadPool threads;
  Block arena{0};
  OutputPool outputPool;
  /// The last run's outputs outlive the next run, which may read them.
  Outputs last, next;

  DfKey key = {};
  /// The process that drew the seed, unless the caller chose it. A forked child draws its own.
  std::optional<int> seedOwner;

  std::mutex faultMutex;
  std::optional<Fault> fault;
  bool isProfiling = false;
  std::vector<DfKernelProfile> profile;
};

} // namespace dropforge::runtime

#endif
