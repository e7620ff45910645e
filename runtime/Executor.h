// What the entry points of one session or trainer share: threads, the arena and the state.

#ifndef DROPFORGE_RUNTIME_EXECUTOR_H
#define DROPFORGE_RUNTIME_EXECUTOR_H

#include "runtime/Arguments.h"
#include "runtime/Memory.h"
#include "runtime/Module.h"
#include "runtime/ThreadPool.h"

#include <array>
#include <mutex>
#include <optional>

namespace dropforge::runtime {

class Executor {
public:
  Executor(std::shared_ptr<const Module> module, int threads);

  const Module &getModule() const { return *module; }
  int getThreadCount() const { return threads.getSize(); }

  /// The addresses that the module's code finds for a role. Values start as the module's own.
  std::vector<void *> &getState(DfRole role) { return state[role]; }

  void reserveArena(size_t bytes);
  /// Runs an entry point whose `arguments` are bound, and whose arena is reserved.
  void run(const DfEntryPoint &entry, const Arguments &arguments, void *const *outputs,
           const DfKey &key);

  void setProfiling(bool enabled);
  std::span<const DfKernelProfile> getProfile() const { return profile; }

private:
  struct Fault : DfFault {
    int64_t launch, task;
  };
  static constexpr size_t roleCount = DF_SETTING + 1;

  static void launch(const DfCall *call, int64_t index, DfTask task, void *const *buffers,
                     int64_t count);
  [[noreturn]] void reportFault(const Fault &first, const Arguments &arguments) const;

  std::shared_ptr<const Module> module;
  ThreadPool threads;
  Block arena{0};
  std::array<std::vector<void *>, roleCount> state;

  std::mutex faultMutex;
  std::optional<Fault> fault;
  bool isProfiling = false;
  std::vector<DfKernelProfile> profile;
};

} // namespace dropforge::runtime

#endif
