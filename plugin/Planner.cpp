#include "plugin/Planner.h"

#include "lib/Support/Text.h"

#include <algorithm>

namespace dropforge::plugin {
namespace {

/// The rank of the value, or else of the nearest one that it was computed from.
std::optional<size_t> inheritRank(const Graph &graph, size_t index) {
  const Value *value = &graph.values[index];
  while (!value->type.shape && value->producer && !graph.nodes[*value->producer].inputs.empty())
    value = &graph.values[graph.nodes[*value->producer].inputs.front()];
  return value->type.shape ? std::optional(value->type.shape->size()) : std::nullopt;
}

/// Signatures in which each input has a rank, the likeliest first.
std::vector<Signature> guessSignatures(const Graph &graph, const Partition &partition) {
  constexpr size_t commonRanks[] = {2, 4, 3, 1};
  std::vector<Signature> guesses;
  auto guess = [&](auto findRank) {
    Signature signature;
    for (size_t input : partition.inputs)
      if (TensorType &type = signature.emplace_back(graph.values[input].type); !type.shape)
        type.shape.emplace(findRank(input));
    if (std::ranges::count(guesses, signature) == 0)
      guesses.push_back(std::move(signature));
  };
  guess([&](size_t input) { return inheritRank(graph, input).value_or(commonRanks[0]); });
  for (size_t rank : commonRanks)
    guess([&](size_t) { return rank; });
  return guesses;
}

class Planner {
public:
  Planner(const Graph &graph, const NodeList &candidates, const SessionContext &context,
          uint32_t kernelCount)
      : graph(graph), context(context), kernelCount(kernelCount), weights(graph, candidates),
        digest(context.cache.isOn() ? weights.hash() : cache::Digest()),
        modules(context, digest, [this](const auto &path) { weights.write(path); }),
        pending{{candidates, false}} {}

  std::vector<Claim> run() {
    try {
      while (!pending.empty()) {
        Task task = std::move(pending.back());
        pending.pop_back();
        for (const Partition &partition : formPartitions(graph, task.nodes, task.needsRanks))
          if (context.settings.claimsAll || isWorthCompiling(graph, partition))
            attempt(partition, task.needsRanks);
      }
    } catch (const std::exception &error) {
      context.log.warn(std::string("Dropforge leaves the remaining nodes to ONNX Runtime: ") +
                       error.what());
    }
    return std::move(claims);
  }

private:
  /// Nodes to make partitions of. They are the candidates, or a part of one partition, so the new
  /// partitions form no cycle with the others.
  struct Task {
    NodeList nodes;
    bool needsRanks;
  };

  void attempt(const Partition &partition, bool needsRanks) {
    PartitionModel model(graph, partition, weights);
    std::vector<Signature> signatures = guessSignatures(graph, partition);
    std::vector<Message> refusals;
    for (const Signature &signature : signatures) {
      std::variant<LoadedModule, Message> outcome = modules.get(model, signature);
      if (const auto *module = std::get_if<LoadedModule>(&outcome))
        return claim(partition, std::move(model), signature, *module);
      refusals.push_back(std::get<Message>(outcome));
    }
    // If all guesses fail in the same way, the fault is not theirs.
    if (std::ranges::count(refusals, refusals.front().text, &Message::text) == std::ssize(refusals))
      return narrow({partition.nodes, needsRanks}, refusals.front());
    context.log.inform("Dropforge cannot guess the ranks of a partition's inputs: " +
                       refusals.front().text);
    pending.push_back({partition.nodes, /*needsRanks=*/true});
  }

  void claim(const Partition &partition, PartitionModel model, const Signature &signature,
             const LoadedModule &module) {
    if (!kept)
      kept = std::make_shared<KeptWeights>(digest, weights.getSize(), context.cache,
                                           [&] { return modules.getWeightsPath(); });
    claims.push_back({partition, std::make_unique<Kernel>(std::move(model), kept, signature, module,
                                                          context, kernelCount++)});
  }

  /// Queues what is left of a task without the node at fault. If the error names none, that node is
  /// found by bisection.
  void narrow(Task task, const Message &refusal) {
    // A fault that is everywhere, such as a broken linker, must not cost a compilation per node.
    constexpr int mostBisections = 32;
    NodeList &nodes = task.nodes;
    auto owner = graph.owners.find(refusal.node);
    bool isNamed = owner != graph.owners.end() && std::ranges::count(nodes, owner->second) > 0;
    if (isNamed || nodes.size() == 1) {
      size_t culprit = isNamed ? owner->second : nodes.front();
      context.log.warn("Dropforge cannot compile " + text::quote(graph.nodes[culprit].name) +
                       ", and leaves it to ONNX Runtime: " + refusal.text);
      std::erase(nodes, culprit);
      pending.push_back(std::move(task));
      return;
    }
    if (++bisections > mostBisections)
      throw std::runtime_error(refusal.text);
    auto middle = nodes.begin() + std::ssize(nodes) / 2;
    pending.push_back({{middle, nodes.end()}, task.needsRanks});
    pending.push_back({{nodes.begin(), middle}, task.needsRanks});
  }

  const Graph &graph;
  const SessionContext &context;
  uint32_t kernelCount;
  Weights weights;
  cache::Digest digest;
  ModuleSource modules;
  std::shared_ptr<const KeptWeights> kept;
  std::vector<Task> pending;
  std::vector<Claim> claims;
  int bisections = 0;
};

} // namespace

std::vector<Claim> planClaims(const Graph &graph, const NodeList &candidates,
                              const SessionContext &context, uint32_t kernelCount) {
  return Planner(graph, candidates, context, kernelCount).run();
}

} // namespace dropforge::plugin
