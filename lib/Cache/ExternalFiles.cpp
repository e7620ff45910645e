#include "lib/Cache/ExternalFiles.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <vector>

#include <protozero/pbf_reader.hpp>

namespace dropforge::cache {
namespace {

/// The messages of onnx.proto that can lead to a tensor's location.
enum Kind : uint8_t { Model, Function, Graph, Node, Attribute, SparseTensor, Tensor, KeyAndValue };

struct Field {
  Kind parent;
  uint32_t number;
  Kind kind;
};

constexpr auto fields = std::to_array<Field>({
    {Model, 7, Graph},
    {Model, 25, Function},
    {Function, 7, Node},
    {Function, 11, Attribute},
    {Graph, 1, Node},
    {Graph, 5, Tensor},
    {Graph, 15, SparseTensor},
    {Node, 5, Attribute},
    {Attribute, 5, Tensor},
    {Attribute, 6, Graph},
    {Attribute, 10, Tensor},
    {Attribute, 11, Graph},
    {Attribute, 22, SparseTensor},
    {Attribute, 23, SparseTensor},
    {SparseTensor, 1, Tensor},
    {SparseTensor, 2, Tensor},
    {Tensor, 13, KeyAndValue},
});

} // namespace

std::set<std::string> listExternalFiles(std::string_view model) {
  std::set<std::string> files;
  std::vector<std::pair<Kind, protozero::pbf_reader>> pending = {
      {Model, {model.data(), model.size()}}};
  try {
    while (!pending.empty()) {
      auto [kind, reader] = pending.back();
      pending.pop_back();
      std::string key, value;
      while (reader.next()) {
        bool hasLength = reader.wire_type() == protozero::pbf_wire_type::length_delimited;
        const Field *field = std::ranges::find_if(fields, [&](const Field &field) {
          return field.parent == kind && field.number == reader.tag();
        });
        if (hasLength && field != fields.end())
          pending.emplace_back(field->kind, reader.get_message());
        else if (hasLength && kind == KeyAndValue && reader.tag() == 1)
          key = reader.get_string();
        else if (hasLength && kind == KeyAndValue && reader.tag() == 2)
          value = reader.get_string();
        else
          reader.skip();
      }
      if (key == "location")
        files.insert(std::filesystem::path(value).lexically_normal());
    }
  } catch (const protozero::exception &) { // NOLINT(bugprone-empty-catch): the compiler reports it.
  }
  return files;
}

} // namespace dropforge::cache
