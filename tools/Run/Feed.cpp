#include "tools/Run/Feed.h"

#include "lib/Support/Arrays/Conversion.h"
#include "lib/Support/Files.h"
#include "lib/Support/Text.h"
#include "tools/Common/Runtime.h"

namespace dropforge {
namespace {

void convert(ArrayValue &array, DfElementType to) {
  if (isNarrow(to) && array.elementType == opaqueByte)
    array.elementType = df_element_name(to);
  DfElementType from = findElementType(array.elementType);
  if (from == to || !isConvertible(from, to))
    return;
  std::string bytes(array.bytes.size() / df_element_size(from) * df_element_size(to), '\0');
  convertElements(array.bytes, from, bytes.data(), to);
  array = {df_element_name(to), array.shape, std::move(bytes)};
}

} // namespace

Feed::Feed(const DfModule *module, NamedArrays given) : arrays(std::move(given)) {
  for (auto &[name, array] : arrays) {
    for (size_t index = 0; const DfTensorSpec *input = df_module_input(module, index); ++index)
      if (input->name == name)
        withErrorPrefix("input " + text::quote(name), [&] { convert(array, input->type); });
    for (size_t index = 0; const DfStateSpec *state = df_module_state(module, index); ++index)
      if (state->tensor.name == name)
        withErrorPrefix("state " + text::quote(name), [&] { convert(array, state->tensor.type); });
    tensors.push_back({name.c_str(), findElementType(array.elementType), array.shape.size(),
                       array.shape.data(), array.bytes.data()});
  }
}

NamedArrays readInputs(const DfModule *module, std::span<const std::string> paths) {
  NamedArrays arrays;
  for (const std::string &path : paths)
    for (auto &[name, array] : readArrays(path)) {
      if (const DfTensorSpec *input = df_module_input(module, arrays.size()); input && name.empty())
        name = input->name;
      arrays.emplace_back(name, std::move(array));
    }
  return arrays;
}

void overrideArrays(NamedArrays &arrays, NamedArrays later) {
  std::erase_if(arrays, [&](const auto &array) {
    return std::ranges::count(later, array.first, &NamedArrays::value_type::first) > 0;
  });
  std::ranges::move(later, std::back_inserter(arrays));
}

NamedArrays readState(const DfSession *session) {
  NamedArrays arrays;
  while (const DfTensor *state = df_session_state(session, arrays.size())) {
    ArrayValue array = {df_element_name(state->type),
                        {state->shape, state->shape + state->rank},
                        std::string(df_tensor_size(state), '\0')};
    call(df_session_get_state, session, state->name, static_cast<void *>(array.bytes.data()),
         array.bytes.size());
    arrays.emplace_back(state->name, std::move(array));
  }
  return arrays;
}

} // namespace dropforge
