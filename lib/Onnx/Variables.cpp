#include "lib/Onnx/Variables.h"

#include "lib/Onnx/ModelFile.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Support/Checkpoint.h"

#include <fnmatch.h>

namespace dropforge {
namespace {

constexpr int meanInput = 3, varianceInput = 4;

bool isStatistic(const onnx::NodeProto &node, int input) {
  return node.op_type() == "BatchNormalization" && input >= meanInput;
}

/// An input that gives a shape, a type or a setting, and is not a weight even if it is a float.
bool isSetting(const onnx::NodeProto &node, int input) {
  static const llvm::StringMap<int> firstSetting = {{"CastLike", 1},
                                                    {"Dropout", 1},
                                                    {"EyeLike", 0},
                                                    {"NonMaxSuppression", 0},
                                                    {"OneHot", 0},
                                                    {"QuantizeLinear", 1},
                                                    {"RandomNormalLike", 0},
                                                    {"RandomUniformLike", 0},
                                                    {"Range", 0},
                                                    {"Resize", 1},
                                                    {"Shape", 0},
                                                    {"Size", 0},
                                                    {"Upsample", 1},
                                                    {"NegativeLogLikelihoodLoss", 1},
                                                    {"SoftmaxCrossEntropyLoss", 1}};
  auto found = firstSetting.find(node.op_type());
  return isStatistic(node, input) || isStopGradient(node) ||
         (found != firstSetting.end() && input >= found->second);
}

bool inspects(const onnx::NodeProto &node) {
  using Proto = onnx::TensorProto;
  if (node.op_type() == "Cast")
    return llvm::any_of(node.attribute(), [](const onnx::AttributeProto &attribute) {
      return attribute.name() == "to" &&
             !llvm::is_contained({Proto::FLOAT, Proto::DOUBLE, Proto::FLOAT16, Proto::BFLOAT16},
                                 attribute.i());
    });
  return llvm::is_contained({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"},
                            node.op_type());
}

bool onlyMoves(const onnx::NodeProto &node) {
  return llvm::is_contained({"Cast", "Concat", "Expand", "Gather", "Identity", "Reshape", "Slice",
                             "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze"},
                            node.op_type());
}

/// A table that is only compared, such as a causal mask, is a buffer and not a weight.
enum class Use : uint8_t { None, Inspected, Computed };

/// Spreads `uses` from the graph's outputs to all that they depend on.
void findUses(const onnx::GraphProto &graph, llvm::StringMap<Use> &uses) {
  std::vector<const onnx::NodeProto *> nodes = sortNodes(graph);
  for (const onnx::NodeProto *node : llvm::reverse(nodes)) {
    Use use = Use::None;
    for (const std::string &name : node->output())
      use = std::max(use, name.empty() ? Use::None : uses.lookup(name));
    if (use == Use::None)
      continue;
    use = inspects(*node) ? Use::Inspected : onlyMoves(*node) ? use : Use::Computed;
    for (auto [position, name] : llvm::enumerate(node->input()))
      if (!isSetting(*node, int(position)))
        uses[name] = std::max(uses[name], use);
    for (const onnx::GraphProto *subgraph : getSubgraphs(*node)) {
      for (const onnx::ValueInfoProto &output : subgraph->output())
        uses[output.name()] = Use::Computed;
      findUses(*subgraph, uses);
    }
  }
}

/// As a mask that is added to attention's scores has. No update could keep such a value.
bool hasInfinity(const HostTensor &tensor) {
  ElementCodec codec(tensor.getElementType());
  bool found = false;
  HostTensor::forEach(tensor,
                      [&](ArrayRef<char *> at) { found |= std::isinf(codec.readFloat(at[0])); });
  return found;
}

bool matches(const std::string &glob, StringRef name) {
  return glob == name || fnmatch(glob.c_str(), name.str().c_str(), 0) == 0;
}

bool matchesAny(ArrayRef<std::string> globs, StringRef name) {
  return llvm::any_of(globs, [&](const std::string &glob) { return matches(glob, name); });
}

class Chooser {
public:
  Chooser(const onnx::GraphProto &graph, const Signature &signature, const ImportOptions &options)
      : graph(graph), signature(signature), options(options) {
    forEachNode(graph, [&](const onnx::NodeProto &node) { nodes.push_back(&node); });
    for (const onnx::NodeProto *node : nodes)
      for (auto [position, name] : llvm::enumerate(node->input()))
        readers[name].push_back({node, int(position)});
  }

  Variables choose(Location location, StringRef output) const {
    llvm::StringMap<Use> uses = {{output, Use::Computed}};
    findUses(graph, uses);
    SmallVector<StringRef> all, trainable;
    Variables variables;
    for (const onnx::TensorProto &initializer : graph.initializer()) {
      StringRef name = all.emplace_back(initializer.name());
      if (!isWideFloat(signature.constants.at(name).getElementType()))
        continue;
      if (isOwnStatistic(name)) {
        variables.kinds[name] = VariableKind::Statistic;
      } else if (uses.lookup(name) == Use::Computed) {
        trainable.push_back(name);
        if (isChosen(name) && (initializer.dims_size() > 0 || !options.train.empty()) &&
            !hasInfinity(signature.constants.at(name)))
          variables.kinds[name] = VariableKind::Parameter;
      }
    }
    checkGlobs("--train", options.train, trainable, "float initializer that the loss depends on");
    checkGlobs("--freeze", options.freeze, all, "initializer");
    checkParameters(location, variables, trainable.empty());
    for (const onnx::NodeProto *node : nodes)
      if (node->input_size() > varianceInput && isStatistic(*node, meanInput) && !isFrozen(*node))
        variables.moving.insert(node->input(meanInput));
    return variables;
  }

private:
  struct Reader {
    const onnx::NodeProto *node;
    int input;
  };

  ArrayRef<Reader> getReaders(StringRef name) const {
    auto found = readers.find(name);
    return found == readers.end() ? ArrayRef<Reader>() : found->second;
  }

  bool isChosen(StringRef name) const {
    return (options.train.empty() || matchesAny(options.train, name)) &&
           !matchesAny(options.freeze, name);
  }

  /// Whether one BatchNorm layer alone reads it. A model may apply that layer several times.
  bool isOwnStatistic(StringRef name) const {
    ArrayRef<Reader> all = getReaders(name);
    auto isSameLayer = [&](const Reader &reader) {
      return isStatistic(*reader.node, reader.input) && reader.input == all[0].input &&
             llvm::equal(llvm::drop_begin(reader.node->input()),
                         llvm::drop_begin(all[0].node->input()));
    };
    return !all.empty() && llvm::all_of(all, isSameLayer) &&
           !isHalf(signature.constants.at(name).getElementType());
  }

  bool isFrozen(const onnx::NodeProto &norm) const {
    return matchesAny(options.freeze, norm.input(meanInput)) ||
           matchesAny(options.freeze, norm.input(varianceInput)) ||
           !(isChosen(norm.input(1)) || isChosen(norm.input(2)) ||
             matchesAny(options.train, norm.input(meanInput)));
  }

  static void checkGlobs(StringRef option, ArrayRef<std::string> globs, ArrayRef<StringRef> names,
                         StringRef kind) {
    constexpr size_t mostListed = 5;
    for (const std::string &glob : globs)
      if (llvm::none_of(names, [&](StringRef name) { return matches(glob, name); }))
        refuse("{0} {1} matches no {2}; the model has {3}{4}", option, quote(glob), kind,
               names.empty()
                   ? "none"
                   : llvm::join(llvm::map_range(names.take_front(mostListed), quote), ", "),
               names.size() > mostListed ? " and others" : "");
  }

  size_t countLayers(StringRef name) const {
    SmallPtrSet<const onnx::NodeProto *, 4> layers;
    for (SmallVector<StringRef> aliases = {name}; !aliases.empty();)
      for (const Reader &reader : getReaders(aliases.pop_back_val())) {
        if (reader.node->op_type() == "Identity" && reader.node->output_size() == 1)
          aliases.push_back(reader.node->output(0));
        else if (StringRef op = reader.node->op_type();
                 llvm::is_contained({"Add", "Conv", "ConvTranspose", "Gemm"}, op) ||
                 op.ends_with("Normalization"))
          layers.insert(reader.node);
      }
    return layers.size();
  }

  void checkParameters(Location location, const Variables &variables, bool hasNoWeights) const {
    SmallVector<StringRef> parameters, shared;
    for (auto [name, kind] : variables.kinds) {
      checkPublicName("trained initializer", name);
      if (name.starts_with(optimizerStatePrefix))
        refuse("the initializer {0} cannot be trained, since a checkpoint keeps names that start "
               "with '{1}' for itself",
               quote(name), optimizerStatePrefix);
      if (kind != VariableKind::Parameter)
        continue;
      const HostTensor &value = signature.constants.at(parameters.emplace_back(name));
      if (isHalf(value.getElementType()))
        refuse("the parameter {0} is {1}, which is too coarse for small updates; export the model "
               "in float32, or --freeze it",
               quote(name), getElementName(value.getElementType()));
      if (value.getShape().size() == 1 && countLayers(name) > 1)
        shared.push_back(name);
    }
    if (parameters.empty())
      refuse("there is no parameter to train: {0}",
             hasNoWeights ? "the loss depends on no floating-point initializer"
                          : "each initializer that the loss depends on is frozen, holds an "
                            "infinity, or is a scalar "
                            "that --train does not name");
    for (StringRef name : parameters)
      if (name.starts_with("lifted_tensor_")) {
        emitWarning(location) << quote(name)
                              << " is trained, but is PyTorch's name for a constant in the "
                              << "model's code; --freeze 'lifted_tensor_*' keeps those";
        break;
      }
    if (!shared.empty())
      emitWarning(location) << quote(shared.front()) << " is the bias or scale of "
                            << countLayers(shared.front())
                            << " layers, so training keeps them tied; if the exporter merged "
                            << "equal initializers, export again without its optimisations";
  }

  const onnx::GraphProto &graph;
  const Signature &signature;
  const ImportOptions &options;
  std::vector<const onnx::NodeProto *> nodes;
  llvm::StringMap<SmallVector<Reader>> readers;
};

} // namespace

Variables chooseVariables(Location location, const onnx::GraphProto &graph,
                          const Signature &signature, StringRef output,
                          const ImportOptions &options) {
  return Chooser(graph, signature, options).choose(location, output);
}

} // namespace dropforge
