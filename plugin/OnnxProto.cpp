#include "plugin/OnnxProto.h"

#include "lib/Support/OnnxFile.h"

#include <stdexcept>

namespace dropforge::plugin::proto {

Writer &Writer::add(Field field, std::string_view content) {
  if (bytes.size() + content.size() > largestOnnxFile)
    throw std::runtime_error("its attributes and subgraphs exceed 2 GiB");
  protozero::pbf_writer(bytes).add_bytes(field, content.data(), content.size());
  return *this;
}

std::string encodeType(const TensorType &type) {
  Writer tensor;
  tensor.add(TypeElement, type.element);
  if (type.shape) {
    Writer shape;
    for (const Axis &axis : *type.shape) {
      Writer dim;
      if (axis.size >= 0)
        dim.add(DimValue, axis.size);
      else if (!axis.symbol.empty())
        dim.add(DimParam, axis.symbol);
      shape.add(ShapeDim, dim.take());
    }
    tensor.add(TypeShape, shape.take());
  }
  return Writer().add(TypeTensor, tensor.take()).take();
}

std::string encodeValueInfo(std::string_view name, std::string_view type) {
  Writer value;
  value.add(ValueName, name);
  if (!type.empty())
    value.add(ValueType, type);
  return value.take();
}

static Writer describeTensor(std::string_view name, const TensorType &type) {
  Writer tensor;
  for (const Axis &axis : type.shape.value_or(std::vector<Axis>()))
    tensor.add(TensorDims, axis.size);
  tensor.add(TensorElement, type.element).add(TensorName, name);
  return tensor;
}

std::string encodeTensor(std::string_view name, const TensorType &type, std::string_view data) {
  return describeTensor(name, type).add(TensorRawData, data).take();
}

std::string encodeExternalTensor(std::string_view name, const TensorType &type,
                                 std::string_view file, size_t offset, size_t length) {
  auto encodeEntry = [](std::string_view key, std::string_view value) {
    return Writer().add(EntryKey, key).add(EntryValue, value).take();
  };
  constexpr int external = 1;
  return describeTensor(name, type)
      .add(TensorExternalData, encodeEntry("location", file))
      .add(TensorExternalData, encodeEntry("offset", std::to_string(offset)))
      .add(TensorExternalData, encodeEntry("length", std::to_string(length)))
      .add(TensorLocation, external)
      .take();
}

std::string encodeModel(std::string_view graph, const Opsets &opsets) {
  // Any version from 4 on will do: in those, an initializer need not be an input.
  constexpr int irVersion = 10;
  Writer model;
  model.add(ModelIrVersion, irVersion);
  for (const auto &[domain, version] : opsets)
    model.add(ModelOpset, Writer().add(OpsetDomain, domain).add(OpsetVersion, version).take());
  return model.add(ModelGraph, graph).take();
}

} // namespace dropforge::plugin::proto
