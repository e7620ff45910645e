#include "runtime/Execution/StateStore.h"

#include "runtime/Execution/Arguments.h"
#include "runtime/Failure.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

namespace dropforge::runtime {
namespace {

size_t countBytes(const DfTensor &tensor) {
  std::optional<size_t> bytes = findByteSize(tensor);
  if (!bytes)
    fail(DF_OUT_OF_RESOURCES, "state ", quote(tensor.name), " is too large for any memory");
  return *bytes;
}

/// Moves the growing `axis` of `tensor`, which has ONNX's shape and is not empty, to the front, or
/// back from there.
void moveGrowingAxis(const DfTensor &tensor, size_t axis, const void *from, void *to,
                     bool toFront) {
  size_t outer = 1, length = tensor.shape[axis];
  for (int64_t size : std::span(tensor.shape, axis))
    outer *= size;
  size_t bytes = df_tensor_size(&tensor) / (outer * length);
  for (size_t row = 0; row < length; ++row)
    for (size_t part = 0; part < outer; ++part) {
      size_t stored = (row * outer + part) * bytes, onnx = (part * length + row) * bytes;
      std::memcpy(static_cast<char *>(to) + (toFront ? stored : onnx),
                  static_cast<const char *>(from) + (toFront ? onnx : stored), bytes);
    }
}

} // namespace

StateStore::StateStore(const Module &module, Device &device) : module(module), device(device) {
  const DfDescriptor &descriptor = module.getDescriptor();
  const DfEntryPoint &main = module.getMain();
  states.reserve(descriptor.state_count);
  for (int64_t index = 0; index < descriptor.state_count; ++index) {
    const DfTensorInfo &stored = *main.inputs[main.input_count - descriptor.state_count + index];
    std::vector<int64_t> shape(stored.rank);
    State &state = states.emplace_back(State{.info = *descriptor.states[index],
                                             .stored = stored,
                                             .shape = shape,
                                             .onnxShape = shape,
                                             .runShape = shape});
    auto type = DfElementType(stored.element_type);
    pasts.push_back({{stored.name, type, shape.size(), state.runShape.data(), nullptr}});
    descriptions.push_back({stored.name, type, shape.size(), state.onnxShape.data(), nullptr});
  }
  reset();
}

void StateStore::setShape(State &state, const int64_t *storedShape) {
  for (size_t axis = 0; axis < state.shape.size(); ++axis)
    state.onnxShape[toOnnxAxis(state.info, axis)] = state.shape[axis] = storedShape[axis];
}

void StateStore::reserve(const State &state, Block &block, size_t bytes, size_t kept) {
  if (bytes <= block.getSize() && block.getData())
    return;
  // The first allocation has room to spare too, or the first step after a prompt would move it.
  size_t room = state.grows() ? bytes / 2 : 0;
  if (state.grows() && device.isHost()) {
    if (!block.remap(bytes + room) && !block.remap(bytes))
      fail(DF_OUT_OF_RESOURCES, "cannot allocate ", bytes, " bytes of memory for state ",
           quote(state.stored.name));
    return;
  }
  // A GPU must wait before it frees the old block, so a short sequence should not move at all.
  constexpr size_t leastRoomOnGpu = size_t(1) << 20;
  Block larger = device.allocateWithRoom(bytes, state.grows() ? std::max(room, leastRoomOnGpu) : 0);
  device.copyWithin(larger.getData(), block.getData(), kept);
  block = std::move(larger);
}

//===----------------------------------------------------------------------===//
// Runs
//===----------------------------------------------------------------------===//

void StateStore::followInputs(State &state, std::span<const Tensor *const> inputs) {
  bool mayResize = state.isInitial || (state.grows() && state.shape[0] == 0);
  for (size_t axis = 0; axis < state.shape.size(); ++axis) {
    const DfSizeSource &source = *state.info.sources[axis];
    int64_t &size = state.runShape[axis] = state.shape[axis];
    if (source.input < 0)
      continue;
    const DfTensor &input = *inputs[source.input];
    if (__builtin_mul_overflow(input.shape[source.axis], source.factor, &size))
      fail(DF_OUT_OF_RESOURCES, "state ", quote(state.stored.name), " is too large for any memory");
    if (!mayResize && size != state.shape[axis])
      fail(DF_INVALID_ARGUMENT, "input ", quote(input.name), " has shape ",
           describeShape({input.shape, input.rank}), ", so state ", quote(state.stored.name),
           " needs the size ", size, " on axis ", toOnnxAxis(state.info, axis),
           ", but it has shape ", describeShape(state.onnxShape),
           "; reset the session's state to change that size");
  }
}

Tensors StateStore::prepare(std::span<const Tensor *const> inputs) {
  for (size_t index = 0; State &state : states) {
    DfTensor &past = pasts[index++];
    followInputs(state, inputs);
    if (state.isInitial) {
      size_t bytes = countBytes(past);
      reserve(state, state.block, bytes, 0);
      if (int64_t offset = state.stored.default_offset; offset >= 0)
        device.copyWithin(state.block.getData(), device.getWeights() + offset, bytes);
      else if (bytes > 0)
        device.clear(state.block.getData(), bytes);
    }
    past.data = state.block.getData();
  }
  return pasts;
}

void *StateStore::placeNext(size_t index, size_t variant, size_t bytes) {
  State &state = states[index];
  if (!state.info.appends[variant]) {
    reserve(state, state.spare, bytes, 0);
    return state.spare.getData();
  }
  reserve(state, state.block, bytes, df_tensor_size(&pasts[index]));
  pasts[index].data = state.block.getData();
  return state.block.getData();
}

void StateStore::commit(Tensors next) {
  for (size_t index = 0; const State &state : states) {
    const DfTensor &value = next[index++];
    for (size_t axis = state.grows() ? 1 : 0; axis < value.rank; ++axis)
      if (value.shape[axis] != state.runShape[axis])
        fail(DF_RUN_FAILED, "output ", quote(value.name), " has the size ", value.shape[axis],
             " on axis ", toOnnxAxis(state.info, axis),
             ", so it cannot be the next value of state ", quote(state.stored.name), ", which has ",
             state.runShape[axis]);
  }
  for (size_t index = 0; State &state : states) {
    const DfTensor &value = next[index++];
    if (value.data != state.block.getData())
      std::swap(state.block, state.spare);
    setShape(state, value.shape);
    state.isInitial = false;
  }
}

//===----------------------------------------------------------------------===//
// The caller's access
//===----------------------------------------------------------------------===//

void StateStore::reset() {
  for (State &state : states) {
    // Until a run says otherwise, the batch is 1.
    for (size_t axis = 0; axis < state.shape.size(); ++axis) {
      const DfSizeSource &source = *state.info.sources[axis];
      state.shape[axis] =
          source.input >= 0 ? source.factor : std::max<int64_t>(state.stored.dims[axis]->size, 0);
    }
    setShape(state, state.shape.data());
    state.isInitial = true;
  }
}

void StateStore::rewind(int64_t length) {
  if (std::ranges::none_of(states, &State::grows))
    fail(DF_INVALID_ARGUMENT, "the module has no state that grows, so there is nothing to rewind");
  for (const State &state : states)
    if (state.grows() && (length < 0 || length > state.shape[0]))
      fail(DF_INVALID_ARGUMENT, "cannot rewind to a length of ", length, ", since state ",
           quote(state.stored.name), " has a length of ", state.shape[0]);
  for (State &state : states)
    if (state.grows())
      state.onnxShape[state.info.growing_axis] = state.shape[0] = length;
}

size_t StateStore::find(std::string_view name) const {
  auto found = std::ranges::find(descriptions, name, &DfTensor::name);
  if (found != descriptions.end())
    return found - descriptions.begin();
  std::vector<std::string> known;
  known.reserve(descriptions.size());
  for (const DfTensor &description : descriptions)
    known.emplace_back(description.name);
  fail(DF_INVALID_ARGUMENT, "the module has ", text::describeUnknown("state", name, known));
}

void StateStore::get(std::string_view name, void *data, size_t size) const {
  size_t index = find(name);
  const State &state = states[index];
  const DfTensor &tensor = descriptions[index];
  if (size != df_tensor_size(&tensor))
    fail(DF_INVALID_ARGUMENT, "state ", quote(name), " has ", df_tensor_size(&tensor),
         " bytes, but the room for it has ", size);
  if (size == 0)
    return;
  if (state.isInitial && state.stored.default_offset >= 0) {
    std::memcpy(data, module.getWeights(state.stored.default_offset), size);
  } else if (state.isInitial) {
    std::memset(data, 0, size);
  } else if (state.info.growing_axis <= 0) {
    device.copyOut(data, state.block.getData(), size);
  } else {
    Block stored = device.isHost() ? state.block : Block(size);
    if (!device.isHost())
      device.copyOut(stored.getData(), state.block.getData(), size);
    moveGrowingAxis(tensor, state.info.growing_axis, stored.getData(), data, /*toFront=*/false);
  }
}

std::vector<const DfTensor *> StateStore::match(std::span<const DfTensor> values) const {
  std::vector<const DfTensor *> matched(states.size());
  for (const DfTensor &value : values) {
    if (!value.name)
      fail(DF_INVALID_ARGUMENT, "a state has no name");
    size_t index = find(value.name);
    if (std::exchange(matched[index], &value))
      fail(DF_INVALID_ARGUMENT, "state ", quote(value.name), " is given twice");
    checkTensor(value, states[index].stored, "state", &states[index].info);
  }
  std::vector<std::string> missing;
  for (size_t index = 0; index < states.size(); ++index)
    if (!matched[index])
      missing.emplace_back(states[index].stored.name);
  if (!missing.empty())
    fail(DF_INVALID_ARGUMENT, "missing state: ", text::list(missing));
  checkBatches(matched);
  return matched;
}

/// No run could follow if two states took their sizes from one axis, and disagreed on it.
void StateStore::checkBatches(std::span<const DfTensor *const> values) const {
  std::map<std::tuple<int64_t, int64_t, int64_t>, std::pair<const DfTensor *, size_t>> firsts;
  for (size_t index = 0; const State &state : states) {
    const DfTensor &value = *values[index++];
    for (size_t stored = 0; stored < value.rank; ++stored) {
      auto [input, inputAxis, factor] = *state.info.sources[stored];
      if (input < 0)
        continue;
      size_t axis = toOnnxAxis(state.info, stored);
      auto [other, otherAxis] =
          firsts.try_emplace({input, inputAxis, factor}, &value, axis).first->second;
      if (value.shape[axis] != other->shape[otherAxis])
        fail(DF_INVALID_ARGUMENT, "state ", quote(value.name), " has the size ", value.shape[axis],
             " on axis ", axis, ", which must equal the ", other->shape[otherAxis], " on axis ",
             otherAxis, " of state ", quote(other->name));
    }
  }
}

void StateStore::set(std::span<const DfTensor> values) {
  std::vector<const DfTensor *> matched = match(values);
  // All that can fail comes before the first change.
  std::vector<Block> blocks(states.size());
  for (size_t index = 0; index < states.size(); ++index) {
    const DfTensor &value = *matched[index];
    int64_t axis = states[index].info.growing_axis;
    size_t bytes = countBytes(value);
    reserve(states[index], blocks[index], bytes, 0);
    if (bytes == 0)
      continue;
    if (axis <= 0) {
      device.copyIn(blocks[index].getData(), value.data, bytes);
      continue;
    }
    Block stored = device.isHost() ? blocks[index] : Block(bytes);
    moveGrowingAxis(value, axis, value.data, stored.getData(), /*toFront=*/true);
    if (!device.isHost())
      device.copyIn(blocks[index].getData(), stored.getData(), bytes);
  }
  for (size_t index = 0; index < states.size(); ++index) {
    State &state = states[index];
    for (size_t axis = 0; axis < state.shape.size(); ++axis)
      state.shape[axis] = matched[index]->shape[toOnnxAxis(state.info, axis)];
    setShape(state, state.shape.data());
    state.block = std::move(blocks[index]);
    state.isInitial = false;
  }
}

} // namespace dropforge::runtime
