// All that one run of a session needs for itself. A session has a lane for each concurrent run.

#ifndef DROPFORGE_RUNTIME_EXECUTION_LANE_H
#define DROPFORGE_RUNTIME_EXECUTION_LANE_H

#include "runtime/Execution/EntryPoint.h"

namespace dropforge::runtime {

class Lane {
public:
  Lane(std::shared_ptr<const Module> module, std::unique_ptr<Device> device)
      : instance(std::move(module), std::move(device)),
        main(instance, instance.getModule().getVariants()) {}

  struct Releaser {
    void operator()(Lane *lane) const { lane->isBusy.store(false, std::memory_order_release); }
  };
  /// Keeps other callers out of the lane while it lives.
  using Claim = std::unique_ptr<Lane, Releaser>;
  /// Null if the lane is in use.
  Claim tryClaim() {
    return Claim(isBusy.exchange(true, std::memory_order_acquire) ? nullptr : this);
  }

  // These put a call's tensors in the runtime's form, which lasts until the next call.
  Tensors adopt(const DfTensor *tensors, size_t count);
  /// Also takes the binding's stream.
  Tensors adoptInputs(const DfBinding &binding);
  OutputPlaces adoptOutputs(const DfBinding &binding);

  ModuleInstance instance;
  EntryPoint main;

private:
  std::atomic<bool> isBusy = false;
  /// Members, so that a run allocates nothing.
  std::vector<Tensor> inputs, outputs;
};

} // namespace dropforge::runtime

#endif
