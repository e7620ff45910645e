// Domains and opsets. A domain is a namespace of ops, such as "ai.onnx.ml", and an opset is a
// version of one domain. A model, and each of its functions, imports one opset of each domain that
// it uses. That selects the version of each op: the newest that is not newer than the opset.

#ifndef DROPFORGE_LIB_ONNX_FILE_OPSETS_H
#define DROPFORGE_LIB_ONNX_FILE_OPSETS_H

#include "dropforge/IR/Support.h"

#include <map>
#include <onnx/onnx_pb.h>

namespace dropforge {

/// The default domain, which has ONNX's standard ops.
constexpr StringLiteral onnxDomain = "";

/// Returns `onnxDomain` for its other spelling, "ai.onnx", and any other domain unchanged.
inline StringRef normalizeDomain(StringRef domain) {
  return domain == "ai.onnx" ? StringRef(onnxDomain) : domain;
}

/// Whether `node` is the standard op `name`, and not an op of that name in another domain.
inline bool isOnnxOp(const onnx::NodeProto &node, StringRef name) {
  return node.op_type() == name && normalizeDomain(node.domain()) == onnxDomain;
}

/// The newest opset of `domain` that the ONNX library knows, or 0 if it does not know the domain.
int64_t getNewestOpset(StringRef domain);

/// The opset of each domain that a model or a function imports.
class Opsets {
public:
  /// Reads a model's imports. The result always has the default domain.
  explicit Opsets(const onnx::ModelProto &model);
  /// Reads a function's own imports.
  explicit Opsets(const onnx::FunctionProto &function) { read(function.opset_import()); }

  /// The opset of `domain`, if it is imported.
  std::optional<int64_t> find(StringRef domain) const;
  /// Imports the domains that only `other` has, with the opsets that it has.
  void addMissing(const Opsets &other) {
    versions.insert(other.versions.begin(), other.versions.end());
  }
  /// Makes `model` import each of these domains that it does not import yet.
  void addImportsTo(onnx::ModelProto &model) const;

private:
  void read(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto> &imports);

  std::map<std::string, int64_t, std::less<>> versions;
};

} // namespace dropforge

#endif
