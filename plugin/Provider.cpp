#include "plugin/Provider.h"

#include "lib/Support/Text.h"
#include "plugin/Planner.h"
#include "plugin/ReadGraph.h"

namespace dropforge::plugin {
namespace {

Settings readSettings(const OrtSessionOptions *options) {
  OrtKeyValuePairs *pairs = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(options, &pairs));
  constexpr std::string_view prefix = "ep.dropforgeexecutionprovider.";
  Settings settings;
  try {
    for (const auto &[key, value] : Ort::KeyValuePairs(pairs).GetKeyValuePairs()) {
      if (key.starts_with(prefix))
        settings.set(key.substr(prefix.size()), value);
      if (key == "ep.context_enable" && value == "1")
        throw std::runtime_error(
            "Dropforge's provider writes no EPContext model; its cache does that job");
    }
  } catch (const std::runtime_error &error) {
    throw Ort::Exception(error.what(), ORT_INVALID_ARGUMENT);
  }
  return settings;
}

SessionContext makeContext(const Settings &settings, Log log) {
  return {settings, cache::Cache(settings.cache, findLibraryFolder()), log};
}

} // namespace

Provider::Provider(const OrtSessionOptions *options, Log log)
    : OrtEp{}, context(makeContext(readSettings(options), log)), overrides(options) {
  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEp *) noexcept { return providerName; };
  GetCapability = [](OrtEp *self, const OrtGraph *graph, OrtEpGraphSupportInfo *support) noexcept {
    auto &provider = *static_cast<Provider *>(self);
    return catchAsStatus([&] {
      try {
        provider.claim(Ort::ConstGraph(graph), support);
      } catch (const std::exception &error) {
        provider.context.log.warn(std::string("Dropforge leaves a graph to ONNX Runtime: ") +
                                  error.what());
      }
    });
  };
  Compile = [](OrtEp *self, const OrtGraph **, const OrtNode **fused, size_t count,
               OrtNodeComputeInfo **kernels, OrtNode **) noexcept {
    return catchAsStatus([&] {
      for (size_t index = 0; index < count; ++index)
        kernels[index] = static_cast<Provider *>(self)->takeKernel(Ort::ConstNode(fused[index]));
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp *, OrtNodeComputeInfo **kernels, size_t count) noexcept {
    for (OrtNodeComputeInfo *kernel : std::span(kernels, count))
      delete static_cast<Kernel *>(kernel);
  };
}

void Provider::claim(Ort::ConstGraph source, OrtEpGraphSupportInfo *support) {
  claimed.clear();
  OpTable &ops = opTable ? *opTable : opTable.emplace(readOpsets(source), context.cache);
  if (belongsToParent(source, ops))
    return;
  std::vector<Ort::ConstNode> nodes = sortNodes(source);
  Graph graph = readGraph(source, nodes, overrides);
  std::vector<Claim> claims = planClaims(graph, findCandidates(graph, ops), context, kernelCount);

  size_t nodeCount = 0;
  for (auto &[partition, kernel] : claims) {
    std::vector<const OrtNode *> members;
    members.reserve(partition.nodes.size());
    for (size_t node : partition.nodes)
      members.push_back(nodes[node]);
    OrtNodeFusionOptions fusion = {ORT_API_VERSION, /*drop_constant_initializers=*/true};
    claimed[graph.values[partition.outputs.front()].name] = std::move(kernel);
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, members.data(),
                                                                        members.size(), &fusion));
    nodeCount += members.size();
  }
  context.log.inform("Dropforge claims " + std::to_string(nodeCount) + " of " +
                     std::to_string(nodes.size()) + " nodes, in " + std::to_string(claims.size()) +
                     (claims.size() == 1 ? " partition" : " partitions"));
}

bool Provider::belongsToParent(Ort::ConstGraph graph, OpTable &ops) {
  Ort::ConstNode parent = graph.GetParentNode();
  if (!parent)
    return false;
  std::set<Op> parentOps = collectOps(parent);
  ops.learn(parentOps);
  return ops.findMissing(parentOps).empty();
}

NodeList Provider::findCandidates(const Graph &graph, OpTable &ops) const {
  std::set<Op> used;
  for (const Node &node : graph.nodes)
    if (node.obstacle.empty())
      used.insert(node.allOps.begin(), node.allOps.end());
  ops.learn(used);

  NodeList candidates;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node &node = graph.nodes[index];
    std::string reason = node.obstacle.empty() ? ops.findMissing(node.allOps) : node.obstacle;
    if (reason.empty())
      candidates.push_back(index);
    else
      context.log.inform("Dropforge leaves " + text::quote(node.name) +
                         " to ONNX Runtime: " + reason);
  }
  return candidates;
}

Kernel *Provider::takeKernel(Ort::ConstNode fused) {
  for (Ort::ConstValueInfo output : fused.GetOutputs()) {
    if (auto found = claimed.extract(output.GetName())) {
      found.mapped()->connect(fused);
      ++kernelCount;
      return found.mapped().release();
    }
  }
  throw std::runtime_error("Dropforge has not claimed the node " + text::quote(fused.GetName()));
}

} // namespace dropforge::plugin
