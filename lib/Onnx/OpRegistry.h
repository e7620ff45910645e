// The table of the ONNX ops that can be imported, keyed by domain and name.
//
// An entry has the op's converter, and says where its schema comes from. The schema gives a node
// its attribute defaults, and is what the node is checked against. The ONNX library has the schemas
// of the default domain and of `ai.onnx.ml`, so an op there is one line of a table:
//
//   registry.add("ai.onnx.ml", {"Scaler", convertScaler});
//
// Any other op declares its own schema, which carries its domain, its name and its first opset:
//
//   registry.add(onnx::OpSchema().SetDomain("com.microsoft").SetName("FastGelu").SinceVersion(1)
//                    .Input(0, "X", "", "tensor(float)").Output(0, "Y", "", "tensor(float)"),
//                convertFastGelu);

#ifndef DROPFORGE_LIB_ONNX_OPREGISTRY_H
#define DROPFORGE_LIB_ONNX_OPREGISTRY_H

#include "dropforge/Diagnostics.h"
#include "lib/Onnx/File/Opsets.h"
#include "lib/Onnx/OnnxValue.h"
#include "llvm/ADT/StringMap.h"

#include <variant>

namespace onnx {
class OpSchema;
} // namespace onnx

namespace dropforge {

class Node;

/// Builds the IR for one node, and returns the values of its outputs.
using Converter = Outputs (*)(Node &);

/// Stands in for the converter of an op that is imported by inlining its schema's function body.
constexpr Converter inlineFunctionBody = nullptr;

/// How to import a node.
struct SupportedOp {
  /// The version of the op that the node's opset selects.
  const onnx::OpSchema *schema;
  Converter convert;
  /// Whether the converter may draw random numbers.
  bool isRandom;
};

/// Why a node cannot be imported, whatever its inputs and attributes.
struct MissingOp {
  /// `UnsupportedDomain`, `UnsupportedOp` or `UnsupportedOpset`.
  DiagnosticCode code;
  /// The op as a message names it, such as "com.acme.Relu" or "Gelu at opset 6".
  std::string description;
};

class OpRegistry {
public:
  /// One line of a table of converters.
  struct Entry {
    const char *name;
    Converter convert;
    /// Must be set if the converter calls `Node::takeRandomSite`.
    bool isRandom = false;
  };

  /// The registry of all ops that the importer has.
  static const OpRegistry &get();

  /// Adds an op of `domain` whose schema is in the ONNX library.
  void add(StringRef domain, const Entry &entry);
  /// Adds a table of ops of `domain` whose schemas are in the ONNX library.
  void add(StringRef domain, ArrayRef<Entry> entries);
  /// Adds a version of an op that the ONNX library does not know. If the library has the op too,
  /// `schema` serves only the opsets before the library's first.
  void add(const onnx::OpSchema &schema, Converter convert, bool isRandom = false);

  /// The converter of the standard op `name`, which must be registered.
  Converter getConverter(StringRef name) const { return domains.at(onnxDomain).at(name).convert; }

  /// Finds the op that `node` uses under the given `opsets`.
  std::variant<SupportedOp, MissingOp> lookUp(const onnx::NodeProto &node,
                                              const Opsets &opsets) const;
  /// The schema of the node's op at a version of its domain. Null if the op is not registered, or
  /// does not exist in that opset.
  const onnx::OpSchema *findSchema(const onnx::NodeProto &node, int64_t opset) const;
  /// Whether the node's op is registered as one that draws random numbers.
  bool isRandom(const onnx::NodeProto &node) const;

private:
  struct Definition {
    Converter convert = nullptr;
    bool isRandom = false;
    /// The schemas that the ONNX library lacks, by their first opset.
    std::map<int64_t, std::shared_ptr<const onnx::OpSchema>> schemas = {};
  };

  const Definition *find(const onnx::NodeProto &node) const;

  /// By domain, and then by name.
  llvm::StringMap<llvm::StringMap<Definition>> domains;
};

/// Converts `node` as if it were the standard op `name`, whose inputs and attributes it must have.
inline Outputs convertAs(StringRef name, Node &node) {
  return OpRegistry::get().getConverter(name)(node);
}

/// Refuses a graph that uses ops which the registry lacks, with one message that lists them all.
void refuseMissingOps(const onnx::GraphProto &graph, const Opsets &opsets);

} // namespace dropforge

#endif
