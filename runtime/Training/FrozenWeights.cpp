#include "runtime/Training/FrozenWeights.h"

#include "lib/Support/Arrays/Elements.h"
#include "lib/Support/Arrays/SubByte.h"
#include "runtime/Training/WeightLayout.h"

namespace dropforge::runtime {

static std::vector<int64_t> getShape(const DfTensorInfo &tensor) {
  std::vector<int64_t> shape;
  for (const DfDimInfo *dim : std::span(tensor.dims, tensor.rank))
    shape.push_back(dim->size);
  return shape;
}

std::span<const DfFrozenInfo *const> getFrozenWeights(const Module &module) {
  const DfExportInfo &info = *module.getDescriptor().export_info;
  return {info.frozen, size_t(info.frozen_count)};
}

std::string_view readFrozenWeight(const Module &module, const DfFrozenInfo &weight,
                                  std::string &buffer) {
  const DfTensorInfo &info = *weight.tensor;
  std::vector<int64_t> shape = getShape(info);
  DfTensor tensor = {info.name, DfElementType(info.element_type), shape.size(), shape.data(),
                     nullptr};
  const char *stored = module.getWeights(info.default_offset);
  if (!weight.layout)
    return buffer.assign(stored, df_tensor_size(&tensor));
  std::string bytes = undoLayout(*weight.layout, stored);
  size_t bits = findElement(tensor.type)->bits;
  if (bits >= 8)
    return buffer = std::move(bytes);
  buffer.resize(df_tensor_size(&tensor));
  widenSubByteElements(bytes.data(), bits, buffer);
  return buffer;
}

TensorToStore describeFrozenWeight(const Module &module, const DfFrozenInfo &weight,
                                   std::string &buffer) {
  return {weight.tensor->name, df_element_name(DfElementType(weight.tensor->element_type)),
          getShape(*weight.tensor), [&] { return readFrozenWeight(module, weight, buffer); }};
}

} // namespace dropforge::runtime
