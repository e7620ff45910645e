#include "runtime/Execution/Arguments.h"

#include "runtime/Failure.h"

#include <algorithm>
#include <cstring>

namespace dropforge::runtime {

template <typename Item>
static std::string join(const Item *items, size_t count, auto toText) {
  std::string text;
  for (size_t index = 0; index < count; ++index)
    text += (index > 0 ? ", " : "") + toText(items[index]);
  return text;
}

Arguments::Arguments(const DfDescriptor &descriptor, const DfEntryPoint &entry)
    : descriptor(descriptor), entry(entry), tensors(entry.input_count),
      symbols(descriptor.symbol_count), symbolSources(descriptor.symbol_count) {}

bool Arguments::bind(std::span<const DfTensor> given) {
  std::ranges::fill(tensors, nullptr);
  std::ranges::fill(symbolSources, nullptr);
  conflict.reset();
  for (const DfTensor &tensor : given) {
    const DfTensor *&slot = tensors[findInput(tensor.name)];
    if (slot)
      fail(DF_INVALID_ARGUMENT, "input ", quote(tensor.name), " is given twice");
    slot = &tensor;
  }

  std::string missing;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const DfTensorInfo &input = *entry.inputs[index];
    if (tensors[index])
      bindOne(index, *tensors[index]);
    else if (input.default_offset < 0)
      missing += (missing.empty() ? "" : ", ") + quote(input.name);
  }
  if (!missing.empty())
    fail(DF_INVALID_ARGUMENT, "missing input: ", missing);
  return !conflict;
}

size_t Arguments::findInput(const char *name) const {
  if (!name)
    fail(DF_INVALID_ARGUMENT, "an input has no name");
  for (size_t index = 0; index < tensors.size(); ++index)
    if (std::strcmp(entry.inputs[index]->name, name) == 0)
      return index;
  std::vector<std::string> known;
  for (const DfTensorInfo *input : std::span(entry.inputs, entry.input_count))
    known.emplace_back(input->name);
  fail(DF_INVALID_ARGUMENT, "the model has ", text::describeUnknown("input", name, known));
}

void Arguments::bindOne(size_t index, const DfTensor &tensor) {
  const DfTensorInfo &input = *entry.inputs[index];
  auto refuse = [&](const auto &...parts) {
    fail(DF_INVALID_ARGUMENT, "input ", quote(input.name), " ", parts...);
  };
  if (int64_t(tensor.type) != input.element_type) {
    const char *found = df_element_name(tensor.type);
    refuse("must be ", df_element_name(DfElementType(input.element_type)), ", but is ",
           found ? found : "of an unknown type");
  }
  if (tensor.rank > 0 && !tensor.shape)
    refuse("has no shape");

  bool fits = int64_t(tensor.rank) == input.rank, isEmpty = false;
  for (size_t axis = 0; fits && axis < tensor.rank; ++axis) {
    const DfDimInfo &dim = *input.dims[axis];
    int64_t size = tensor.shape[axis];
    isEmpty |= size == 0;
    fits = dim.symbol < 0 ? size == dim.size : size >= 0;
    if (!fits || dim.symbol < 0)
      continue;
    if (!symbolSources[dim.symbol]) {
      symbols[dim.symbol] = size;
      symbolSources[dim.symbol] = input.name;
    } else if (symbols[dim.symbol] != size && !conflict) {
      conflict = {index, axis};
    }
  }
  if (!fits)
    refuse("must have shape [",
           join(input.dims, input.rank, [](auto *dim) { return printable(dim->text); }),
           "], but has ", describeShape({tensor.shape, tensor.rank}));
  if (!isEmpty && (!tensor.data ||
                   reinterpret_cast<uintptr_t>(tensor.data) % df_element_size(tensor.type) != 0))
    refuse(tensor.data ? "has data that is not aligned for its type" : "has no data");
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
  return describe(entry.inputs[index]->name, tensors[index]->shape[axis]) + " on axis " +
         std::to_string(axis) + ", but " + describe(symbolSources[dim.symbol], symbols[dim.symbol]);
}

} // namespace dropforge::runtime
