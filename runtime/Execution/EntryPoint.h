// Calling one entry point.

#ifndef DROPFORGE_RUNTIME_EXECUTION_ENTRYPOINT_H
#define DROPFORGE_RUNTIME_EXECUTION_ENTRYPOINT_H

#include "runtime/Execution/Executor.h"

namespace dropforge::runtime {

/// Once it has seen its largest shapes, a call allocates nothing.
class Caller : private OutputSink {
public:
  Caller(Executor &executor, const DfEntryPoint &entry);

  void call(std::span<const DfTensor> inputs, const DfKey &key);
  /// For an entry point that gives only `f64` scalars, one for each of `results`.
  void call(std::span<const DfTensor> inputs, const DfKey &key, std::span<double> results);
  /// Empty unless the last call succeeded.
  std::span<const DfTensor> getOutputs() const { return last.tensors; }
  OutputPool::Lease takeOutput(size_t index) { return std::move(last.leases[index]); }

private:
  struct Outputs {
    explicit Outputs(const DfEntryPoint &entry);
    void clear();

    std::vector<int64_t> dims;
    std::vector<DfTensor> tensors;
    std::vector<OutputPool::Lease> leases;
  };

  void plan();
  void allocateOutputs();
  void allocate(size_t index);
  std::span<const DfTensor> getTensors() const override { return next.tensors; }
  const DfTensor &resize(size_t index, const int64_t *shape) override;

  Executor &executor;
  const DfEntryPoint &entry;
  Arguments arguments;
  OutputPool outputPool;
  /// The last call's outputs outlive the next call, which may read them.
  Outputs last, next;
};

} // namespace dropforge::runtime

#endif
