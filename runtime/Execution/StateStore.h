// The tensors that a session keeps on its device from one run to the next. `DfStateInfo` in abi.h
// describes their layout.
//
// A run never changes the bytes that a state had before it. It either writes new rows after them,
// or writes the whole next value to a second buffer. Only `commit` makes that the state, so a run
// that fails, or that starts again in another variant, has nothing to undo.

#ifndef DROPFORGE_RUNTIME_EXECUTION_STATESTORE_H
#define DROPFORGE_RUNTIME_EXECUTION_STATESTORE_H

#include "runtime/Device.h"

namespace dropforge::runtime {

class StateStore {
public:
  StateStore(const Module &module, Device &device);

  size_t size() const { return states.size(); }

  // The steps of a run, whose tensors are on the device and have the stored layout.

  /// Gives the states as a run with these checked `inputs` reads them. They live as long as the
  /// store.
  Tensors prepare(std::span<const Tensor *const> inputs);
  /// Returns the memory for a state's next value, as the entry point number `variant` writes it.
  /// The state may move, and what `prepare` gave follows it.
  void *placeNext(size_t index, size_t variant, size_t bytes);
  /// Makes the `next` values, which are where `placeNext` said, the states.
  void commit(Tensors next);

  // runtime.h documents these, whose tensors are on the host and have ONNX's layout.

  void reset();
  void rewind(int64_t length);
  std::span<const DfTensor> describe() const { return descriptions; }
  void get(std::string_view name, void *data, size_t size) const;
  void set(std::span<const DfTensor> values);

private:
  struct State {
    bool grows() const { return info.growing_axis >= 0; }

    const DfStateInfo &info;
    const DfTensorInfo &stored;
    /// `spare` takes the next value, unless that is appended to `block`.
    Block block = {}, spare = {};
    std::vector<int64_t> shape, onnxShape;
    /// The shape in the current run, which differs from `shape` if that run chooses the batch.
    std::vector<int64_t> runShape;
    /// Whether it has its initial value, whatever `block` holds.
    bool isInitial = true;
  };

  size_t find(std::string_view name) const;
  /// Sets the sizes of `runShape` that other inputs give, and checks that they are the state's.
  static void followInputs(State &state, std::span<const Tensor *const> inputs);
  /// Makes `block` hold at least `bytes`, of which the first `kept` keep their values.
  void reserve(const State &state, Block &block, size_t bytes, size_t kept);
  /// Gives the value for each state, in order. Fails unless they all fit.
  std::vector<const DfTensor *> match(std::span<const DfTensor> values) const;
  void checkBatches(std::span<const DfTensor *const> values) const;
  static void setShape(State &state, const int64_t *storedShape);

  const Module &module;
  Device &device;
  std::vector<State> states;
  /// For each state, what `prepare` and `describe` return.
  std::vector<Tensor> pasts;
  std::vector<DfTensor> descriptions;
};

} // namespace dropforge::runtime

#endif
