// From a file's bytes to a ModelProto whose nodes are in order.

#ifndef DROPFORGE_LIB_ONNX_FILE_MODELFILE_H
#define DROPFORGE_LIB_ONNX_FILE_MODELFILE_H

#include "dropforge/Onnx/Import.h"

#include <onnx/onnx_pb.h>

namespace dropforge {

/// Refuses anything else with a guess at what it is.
onnx::ModelProto parseModel(StringRef contents, OnnxSyntax syntax);

inline bool isDefaultDomain(StringRef domain) { return domain.empty() || domain == "ai.onnx"; }
using OpsetImports = google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>;

/// ONNX has no `detach`, so a marked Identity stands for one. Any other reader ignores the mark.
inline bool isStopGradient(const onnx::NodeProto &node) {
  return node.op_type() == "Identity" && llvm::any_of(node.metadata_props(), [](auto &entry) {
           return entry.key() == "dropforge.stop_gradient";
         });
}

/// The version of the default operator set, if the ONNX library knows it.
std::optional<int> findOpset(const OpsetImports &imports);
int getOpset(const onnx::ModelProto &model);

/// A node's name, or else that of its first output.
StringRef getName(const onnx::NodeProto &node);

onnx::NodeProto makeIdentity(const std::string &input, const std::string &output);

/// The graphs among a node's attributes.
SmallVector<const onnx::GraphProto *> getSubgraphs(const onnx::NodeProto &node);

/// Visits each node, and those of its subgraphs.
void forEachNode(const onnx::GraphProto &graph, function_ref<void(const onnx::NodeProto &)> visit);

/// The names of a node's inputs, and of what its subgraphs take from outside.
SmallVector<StringRef> getNamesRead(const onnx::NodeProto &node);

/// The nodes, each after those it reads, and otherwise in the file's order.
std::vector<const onnx::NodeProto *> sortNodes(const onnx::GraphProto &graph);

} // namespace dropforge

#endif
