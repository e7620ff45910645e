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

  /// An output whose memory comes from the caller's allocator, which is asked only once.
  struct Handover {
    /// Whether it keeps its planned shape, even if the run starts again in a later variant.
    bool isSettled = false;
    void *data = nullptr;
  };

  /// Runs the first variant that serves `inputs`. `placeOutputs` fills `next` once it is planned.
  void runAnyVariant(Tensors inputs, const DfKey &key, const std::function<void()> &follower,
                     const auto &placeOutputs);
  /// Runs the shape checks, finds the outputs' shapes, and reserves the arena. Returns false if a
  /// check fails.
  bool plan();
  /// Fails a run that no variant serves.
  [[noreturn]] void refuse() const;
  /// Sets each `Handover::isSettled`, by planning the later variants.
  void findSettledShapes(Tensors inputs);
  void allocateOutputs();
  /// `isFinal` says that the output's shape cannot change any more in this run.
  void allocate(size_t index, bool isFinal);
  /// Hands the caller's allocator the outputs whose shapes were not final until the run had ended.
  void copyLateOutputs();
  Tensors getTensors() const override { return next.tensors; }
  const Tensor &resize(size_t index, const int64_t *shape) override;

  ModuleInstance &instance;
  std::vector<Variant> variants;
  Variant *current = nullptr;
  OutputPlaces places; ///< Of the current run.
  std::vector<Handover> handovers;
  std::vector<int64_t> laterDims; ///< Scratch for `findSettledShapes`.
  Staging staging;
  OutputPool hostPool, gpuPool;
  /// The last run's outputs stay alive during the next run, which may take them as inputs.
  Outputs last, next;
};

} // namespace dropforge::runtime

#endif
