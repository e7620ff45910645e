// Serialises ONNX's messages. The plugin links no protobuf library, since its host has its own.

#ifndef DROPFORGE_PLUGIN_ONNXPROTO_H
#define DROPFORGE_PLUGIN_ONNXPROTO_H

#include "plugin/Graph.h"

#include <protozero/pbf_writer.hpp>

namespace dropforge::plugin::proto {

/// The numbers of the fields in onnx.proto.
enum Field : uint8_t {
  // clang-format off
  ModelIrVersion = 1, ModelGraph = 7, ModelOpset = 8,
  OpsetDomain = 1, OpsetVersion = 2,
  GraphNode = 1, GraphName = 2, GraphInitializer = 5, GraphInput = 11, GraphOutput = 12,
  NodeInput = 1, NodeOutput = 2, NodeName = 3, NodeOp = 4, NodeAttribute = 5, NodeDomain = 7,
  AttributeName = 1, AttributeFloat = 2, AttributeInt = 3, AttributeString = 4, AttributeTensor = 5,
  AttributeGraph = 6, AttributeFloats = 7, AttributeInts = 8, AttributeStrings = 9,
  AttributeType = 20,
  TensorDims = 1, TensorElement = 2, TensorName = 8, TensorRawData = 9, TensorExternalData = 13,
  TensorLocation = 14,
  EntryKey = 1, EntryValue = 2,
  ValueName = 1, ValueType = 2,
  TypeTensor = 1, TypeSequence = 4, TypeOptional = 9,
  TypeElement = 1, TypeShape = 2,
  ShapeDim = 1, DimValue = 1, DimParam = 2,
  // clang-format on
};

/// Builds one message.
class Writer {
public:
  Writer &add(Field field, int64_t number) {
    protozero::pbf_writer(bytes).add_int64(field, number);
    return *this;
  }
  Writer &addFloat(Field field, float number) {
    protozero::pbf_writer(bytes).add_float(field, number);
    return *this;
  }
  /// Adds a string or a serialised message. Throws if this message would grow too large.
  Writer &add(Field field, std::string_view content);

  std::string take() { return std::move(bytes); }

private:
  std::string bytes;
};

/// A `TypeProto`.
std::string encodeType(const TensorType &type);
/// A `ValueInfoProto`. `type` is a `TypeProto`, or is empty.
std::string encodeValueInfo(std::string_view name, std::string_view type);
/// A `TensorProto` that holds its data.
std::string encodeTensor(std::string_view name, const TensorType &type, std::string_view data);
/// A `TensorProto` whose data is `length` bytes at `offset` in a file.
std::string encodeExternalTensor(std::string_view name, const TensorType &type,
                                 std::string_view file, size_t offset, size_t length);
/// A `ModelProto`.
std::string encodeModel(std::string_view graph, const Opsets &opsets);

} // namespace dropforge::plugin::proto

#endif
