#include "runtime/Training/FrozenWeights.h"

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
  return buffer.assign(module.getWeights(info.default_offset), df_tensor_size(&tensor));
}

TensorToStore describeFrozenWeight(const Module &module, const DfFrozenInfo &weight,
                                   std::string &buffer) {
  return {weight.tensor->name, df_element_name(DfElementType(weight.tensor->element_type)),
          getShape(*weight.tensor), [&] { return readFrozenWeight(module, weight, buffer); }};
}

} // namespace dropforge::runtime
