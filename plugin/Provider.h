// The execution provider of one session.

#ifndef DROPFORGE_PLUGIN_PROVIDER_H
#define DROPFORGE_PLUGIN_PROVIDER_H

#include "plugin/Kernel.h"
#include "plugin/OpTable.h"
#include "plugin/Overrides.h"

namespace dropforge::plugin {

constexpr const char *providerName = "DropforgeExecutionProvider";

/// ONNX Runtime offers it each graph of the model, innermost first. It then asks for the kernels of
/// the partitions that were claimed in that graph, unless it only wanted to know which functions to
/// inline.
class Provider : public OrtEp {
public:
  /// Throws for an invalid option.
  Provider(const OrtSessionOptions *options, Log log);

private:
  void claim(Ort::ConstGraph source, OrtEpGraphSupportInfo *support);
  /// The nodes that are worth a try. It logs why the others are not.
  NodeList findCandidates(const Graph &graph, OpTable &ops) const;
  /// Whether a subgraph should wait to be compiled as a part of the node that holds it.
  static bool belongsToParent(Ort::ConstGraph graph, OpTable &ops);
  Kernel *takeKernel(Ort::ConstNode fused);

  SessionContext context;
  Overrides overrides;
  std::optional<OpTable> opTable;
  /// The kernels of the last offer, by the name of each one's first output.
  std::map<std::string, std::unique_ptr<Kernel>> claimed;
  uint32_t kernelCount = 0;
};

} // namespace dropforge::plugin

#endif
