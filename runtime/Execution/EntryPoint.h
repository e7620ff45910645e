// One of a module's entry points, ready to run, with the outputs of its last run.

#ifndef DROPFORGE_RUNTIME_EXECUTION_ENTRYPOINT_H
#define DROPFORGE_RUNTIME_EXECUTION_ENTRYPOINT_H

#include "runtime/Execution/ModuleInstance.h"
#include "runtime/Execution/OutputBuffers.h"

namespace dropforge::runtime {

/// A run binds the inputs, calls the module's `plan` to check their shapes and size the buffers,
/// and then calls the module's `run`. Once it has seen its largest shapes, it allocates nothing.
///
/// The model's own entry point may have variants, for sizes that break its assumptions. A run takes
/// the first that passes its shape checks, and starts again if it fails one on the way.
class EntryPoint : private OutputSink {
public:
  EntryPoint(ModuleInstance &instance, std::span<const DfEntryPoint *const> entries);
  EntryPoint(ModuleInstance &instance, const DfEntryPoint &entry)
      : EntryPoint(instance, std::array{&entry}) {}

  /// Runs the model's own entry point.
  void evaluate(Tensors inputs, const DfKey &key, const OutputPlaces &places);
  /// Runs an entry point whose outputs are all `f64` scalars, and writes those to `results`.
  /// `follower` is as in `ModuleInstance::run`.
  void run(Tensors inputs, const DfKey &key, std::span<double> results,
           const std::function<void()> &follower = nullptr);
  /// Empty unless the last run succeeded.
  Tensors getOutputs() const { return last.tensors; }
  /// Hands an output's memory over to the caller.
  OutputPool::Lease takeOutput(size_t index) { return std::move(last.leases[index]); }

private:
  struct Variant {
    const DfEntryPoint &entry;
    Arguments arguments;
    /// Why it did not serve the last run, unless that was a conflict among its `arguments`.
    std::optional<FailedShapeCheck> failedCheck = std::nullopt;
  };

  struct Outputs {
    void clear();

    std::vector<int64_t> dims; ///< All outputs' shapes, one after another.
    /// During a run, the next value of each state follows the outputs. Those have no leases.
    std::vector<Tensor> tensors;
    std::vector<OutputPool::Lease> leases; ///< Empty where the caller has given a buffer.
  };

  /// Runs the first variant that serves `inputs`. `placeOutputs` fills `next` once it is planned.
  void runAnyVariant(Tensors inputs, const DfKey &key, const std::function<void()> &follower,
                     const auto &placeOutputs);
  /// Runs the shape checks, finds the outputs' shapes, and reserves the arena. Returns false if a
  /// check fails.
  bool plan();
  /// Fails a run that no variant serves.
  [[noreturn]] void refuse() const;
  void allocateOutputs(const OutputPlaces &places);
  void allocate(size_t index);
  Tensors getTensors() const override { return next.tensors; }
  const Tensor &resize(size_t index, const int64_t *shape) override;

  ModuleInstance &instance;
  std::vector<Variant> variants;
  Variant *current = nullptr;
  Staging staging;
  OutputPool hostPool, gpuPool;
  /// The last run's outputs stay alive during the next run, which may take them as inputs.
  Outputs last, next;
};

} // namespace dropforge::runtime

#endif
