#include "runtime/Execution/Arguments.h"

#include "runtime/Failure.h"

#include <algorithm>
#include <cstring>

namespace dropforge::runtime {

std::optional<size_t> findByteSize(const DfTensor &tensor) {
  size_t bytes = df_element_size(tensor.type);
  for (int64_t size : std::span(tensor.shape, tensor.rank))
    if (__builtin_mul_overflow(bytes, size, &bytes))
      return std::nullopt;
  return bytes;
}

void checkTensor(const DfTensor &tensor, const DfTensorInfo &info, const char *role,
                 const DfStateInfo *state) {
  auto refuse = [&](const auto &...parts) {
    fail(DF_INVALID_ARGUMENT, role, " ", quote(info.name), " ", parts...);
  };
  if (int64_t(tensor.type) != info.element_type) {
    const char *found = df_element_name(tensor.type);
    refuse("must be ", df_element_name(DfElementType(info.element_type)), ", but is ",
           found ? found : "of an unknown type");
  }
  if (tensor.rank > 0 && !tensor.shape)
    refuse("has no shape");

  auto locate = [&](size_t axis) { return state ? toOnnxAxis(*state, axis) : axis; };
  bool fits = int64_t(tensor.rank) == info.rank, isEmpty = false;
  for (size_t axis = 0; fits && axis < tensor.rank; ++axis) {
    const DfDimInfo &dim = *info.dims[axis];
    int64_t size = tensor.shape[locate(axis)];
    isEmpty |= size == 0;
    fits = dim.symbol < 0 ? size == dim.size : size >= 0;
  }
  if (!fits) {
    std::vector<std::string> sizes(info.rank);
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      sizes[locate(axis)] = printable(info.dims[axis]->text);
    refuse("must have shape [", text::join(sizes, ", "), "], but has ",
           describeShape({tensor.shape, tensor.rank}));
  }
  if (!isEmpty && (!tensor.data ||
                   reinterpret_cast<uintptr_t>(tensor.data) % df_element_size(tensor.type) != 0))
    refuse(tensor.data ? "has data that is not aligned for its type" : "has no data");
}

Arguments::Arguments(const DfDescriptor &descriptor, const DfEntryPoint &entry)
    : descriptor(descriptor), entry(entry), inputCount(entry.input_count - descriptor.state_count),
      tensors(entry.input_count), symbols(descriptor.symbol_count),
      symbolSources(descriptor.symbol_count) {}

bool Arguments::bind(Tensors given, StateStore &state) {
  std::ranges::fill(tensors, nullptr);
  std::ranges::fill(symbolSources, nullptr);
  conflict.reset();
  for (const Tensor &tensor : given) {
    const Tensor *&slot = tensors[findInput(tensor.name)];
    if (slot)
      fail(DF_INVALID_ARGUMENT, "input ", quote(tensor.name), " is given twice");
    slot = &tensor;
  }

  std::string missing;
  for (size_t index = 0; index < inputCount; ++index) {
    const DfTensorInfo &input = *entry.inputs[index];
    if (tensors[index])
      checkTensor(*tensors[index], input, "input");
    else if (input.default_offset < 0)
      missing += (missing.empty() ? "" : ", ") + quote(input.name);
  }
  if (!missing.empty())
    fail(DF_INVALID_ARGUMENT, "missing input: ", missing);
  for (size_t index = inputCount; const Tensor &past : state.prepare(tensors))
    tensors[index++] = &past;
  for (size_t index = 0; index < tensors.size(); ++index)
    if (tensors[index])
      bindSymbols(index);
  return !conflict;
}

size_t Arguments::findInput(const char *name) const {
  if (!name)
    fail(DF_INVALID_ARGUMENT, "an input has no name");
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (std::strcmp(entry.inputs[index]->name, name) != 0)
      continue;
    if (index >= inputCount)
      fail(DF_INVALID_ARGUMENT, quote(name),
           " is state that the session keeps, and not an input; leave it out, or set the state");
    return index;
  }
  std::vector<std::string> known;
  for (const DfTensorInfo *input : std::span(entry.inputs, inputCount))
    known.emplace_back(input->name);
  fail(DF_INVALID_ARGUMENT, "the model has ", text::describeUnknown("input", name, known));
}

void Arguments::bindSymbols(size_t index) {
  const DfTensorInfo &input = *entry.inputs[index];
  for (int64_t axis = 0; axis < input.rank; ++axis) {
    int64_t symbol = input.dims[axis]->symbol, size = tensors[index]->shape[axis];
    if (symbol < 0)
      continue;
    if (!symbolSources[symbol]) {
      symbols[symbol] = size;
      symbolSources[symbol] = input.name;
    } else if (symbols[symbol] != size && !conflict) {
      conflict = {index, axis};
    }
  }
}

std::string Arguments::describeSymbols() const {
  std::string text;
  for (size_t index = 0; index < symbols.size(); ++index)
    if (symbolSources[index])
      text += (text.empty() ? " (" : ", ") + printable(descriptor.symbols[index]) + " = " +
              std::to_string(symbols[index]);
  return text.empty() ? text : text + ")";
}

std::string Arguments::describeConflict() const {
  if (!conflict)
    return "";
  auto [index, axis] = *conflict;
  const DfDimInfo &dim = *entry.inputs[index]->dims[axis];
  auto describe = [&](const char *input, int64_t size) {
    return "input " + quote(input) + " has " + printable(dim.text) + " = " + std::to_string(size);
  };
  size_t shown =
      index < inputCount ? axis : toOnnxAxis(*descriptor.states[index - inputCount], axis);
  return describe(entry.inputs[index]->name, tensors[index]->shape[axis]) + " on axis " +
         std::to_string(shown) + ", but " +
         describe(symbolSources[dim.symbol], symbols[dim.symbol]);
}

} // namespace dropforge::runtime
