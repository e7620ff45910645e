#include "lib/Onnx/Training/ChooseParameters.h"

#include "lib/Onnx/File/GraphUtils.h"
#include "lib/Onnx/File/Opsets.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Onnx/Training/ExporterNotes.h"
#include "lib/Support/Checkpoint.h"
#include "lib/Support/Glob.h"
#include "llvm/ADT/SetVector.h"

namespace dropforge {
namespace {

using glob::matches;
using glob::matchesAny;

/// The positions of the running statistics among BatchNormalization's inputs.
constexpr int meanInput = 3, varianceInput = 4;

bool isStatistic(const onnx::NodeProto &node, int input) {
  return isOnnxOp(node, "BatchNormalization") && input >= meanInput;
}

/// What an initializer's values say about its role.
struct ValueSummary {
  explicit ValueSummary(const HostTensor &tensor) {
    constexpr double largestWeight = 1e30;
    ElementCodec codec(tensor.getElementType());
    std::optional<double> first;
    HostTensor::forEach(tensor, [&](ArrayRef<char *> at) {
      double value = codec.readFloat(at[0]);
      first = first.value_or(value);
      isUniform &= value == first;
      isMask |= std::abs(value) > largestWeight;
    });
  }

  /// Whether all elements are equal.
  bool isUniform = true;
  /// Whether it holds an infinity, or a stand-in for one such as the lowest float, as an additive
  /// attention mask does.
  bool isMask = false;
};

class ParameterChooser {
public:
  ParameterChooser(const onnx::GraphProto &graph, const Signature &signature,
                   const ImportOptions &options, const llvm::StringSet<> &adapters)
      : graph(graph), signature(signature), options(options), adapters(adapters) {
    forEachNode(graph, [&](const onnx::NodeProto &node) { nodes.push_back(&node); });
    for (const onnx::NodeProto *node : nodes)
      for (auto [position, name] : llvm::enumerate(node->input()))
        readers[name].push_back({node, int(position)});
    for (const onnx::NodeProto *node : nodes)
      if (std::optional<StringRef> buffer = findUpdatedBuffer(*node))
        buffers.insert(*buffer);
    for (const onnx::TensorProto &initializer : graph.initializer())
      if (isWideFloat(getValue(initializers.emplace_back(initializer.name())).getElementType()))
        floatInitializers.push_back(initializer.name());
  }

  Variables choose(Location location, TrialImport tryImport) {
    // An If whose condition is computed from weights folds while those are constants, which hides
    // the weights of its other branch. So while any initializer seems unused, the trial is repeated
    // with the variables found so far, until it finds no new one.
    Variables variables;
    for (size_t known = 0;; known = variables.kinds.size()) {
      tracer = {};
      tryImport(variables, tracer);
      variables = select();
      auto seemsUnused = [&](StringRef name) { return tracer.getUses(name) == Uses(); };
      if (variables.kinds.size() <= known || llvm::none_of(floatInitializers, seemsUnused))
        break;
    }
    checkTrainGlobs(variables);
    for (const std::string &glob : options.freeze)
      requireMatch(OptionId::freeze, glob, initializers, "initializer");
    for (const onnx::NodeProto *node : nodes) {
      if (node->input_size() > varianceInput && isStatistic(*node, meanInput) && !isFrozen(*node))
        variables.updated.insert(node->input(meanInput));
      listSubgraphWeights(*node, variables.frozen);
    }
    for (StringRef name : buffers) {
      if (!variables.kinds.contains(name))
        refuse(DiagnosticCode::NotTrainable,
               "the buffer {0} cannot be updated, since it is not a floating-point initializer",
               quote(name));
      if (!matchesAny(options.freeze, name))
        variables.updated.insert(name);
    }
    checkParameters(variables);
    for (StringRef name : floatInitializers) {
      auto found = variables.kinds.find(name);
      bool isTrained = found != variables.kinds.end() && found->second == VariableKind::Parameter;
      // If the exporter merged a parameter with an equal buffer, the buffer's name may be the one
      // that survived.
      bool mayHideParameter =
          exporter.hasLostTensors && exporter.buffers.contains(name) && isAllowedByOptions(name);
      if ((isTrained || mayHideParameter) && getValue(name).getShape().size() == 1)
        checkMergedBias(location, name, isTrained);
    }
    return variables;
  }

private:
  /// A node that reads a tensor, and the position of that input.
  struct Reader {
    const onnx::NodeProto *node;
    int input;
  };

  ArrayRef<Reader> getReaders(StringRef name) const {
    auto found = readers.find(name);
    return found == readers.end() ? ArrayRef<Reader>() : found->second;
  }

  const HostTensor &getValue(StringRef name) const { return signature.constants.at(name); }

  /// Chooses the variables from the uses that the latest trial found.
  Variables select() const {
    // A glob that matches some weight, such as "encoder.*", is taken to mean only weights. One that
    // matches none, such as "*.scale", can only mean the other tensors that it matches, so it
    // counts as naming each of them.
    auto specific = llvm::filter_to_vector(options.train, [&](const std::string &glob) {
      return llvm::none_of(floatInitializers, [&](StringRef name) {
        return glob != name && matches(glob, name) && isWeight(name);
      });
    });
    Variables variables;
    for (StringRef name : floatInitializers) {
      if (isKeptAsStatistic(name)) {
        // A checkpoint of adapters holds only what is trained.
        if (adapters.empty() || !isStatisticOfOneLayer(name) ||
            !isFrozen(*getReaders(name).front().node))
          variables.kinds[name] = VariableKind::Statistic;
      } else if (isAllowedByOptions(name)) {
        bool isNamed = llvm::is_contained(options.train, name) || matchesAny(specific, name);
        std::optional<StringRef> reason = findReasonToFreeze(name, isNamed);
        if (!reason)
          variables.kinds[name] = VariableKind::Parameter;
        else if (!getValue(name).getShape().empty() || isWeight(name) || isNamed)
          variables.frozen.push_back({name.str(), reason->str()});
      }
      // An adapter that is not trained is still saved and merged with the others.
      if (adapters.contains(name))
        variables.kinds.try_emplace(name, VariableKind::Statistic);
    }
    return variables;
  }

  /// Whether the loss computes with the initializer, and the exporter does not call it a constant.
  bool isWeight(StringRef name) const {
    return tracer.getUses(name).computed && !exporter.constants.contains(name);
  }

  /// Returns why the initializer is not trained, as a clause that completes "it is not trained,
  /// since ...", or nothing if it is trained. `isNamed` says that the user asked for it by name,
  /// which overrides every reason but the lack of a gradient.
  std::optional<StringRef> findReasonToFreeze(StringRef name, bool isNamed) const {
    Uses uses = tracer.getUses(name);
    if (!uses.computed && !uses.setting)
      return uses.inspected  ? "it is only compared, or cast to integers"
             : uses.detached ? "its gradient is stopped"
                             : "no gradient of the loss reaches it";
    if (isNamed)
      return std::nullopt;
    if (!uses.computed)
      return "it configures an op, as a quantisation scale does";
    if (exporter.constants.contains(name))
      return "it is a buffer, or a constant from the model's code";
    // A glob that matches overrides the guesses below. "*" does not: it stands for the default
    // choice, so that a user can add one name to that.
    if (exporter.parameters.contains(name) ||
        llvm::any_of(options.train, [&](auto &glob) { return glob != "*" && matches(glob, name); }))
      return std::nullopt;
    if (getValue(name).getShape().empty())
      return "it is a scalar, which is trained only if it is chosen by name";
    if (ValueSummary(getValue(name)).isMask)
      return "it is a mask, with infinite or huge values";
    return std::nullopt;
  }

  /// Adds the weights in the subgraphs of `node` to `frozen`. Only the main graph's can be trained.
  void listSubgraphWeights(const onnx::NodeProto &node, std::vector<FrozenTensor> &frozen) const {
    using Proto = onnx::TensorProto;
    for (const onnx::GraphProto *subgraph : getSubgraphs(node))
      for (const Proto &tensor : subgraph->initializer())
        if (tensor.dims_size() > 0 && isAllowedByOptions(tensor.name()) &&
            llvm::is_contained({Proto::FLOAT, Proto::DOUBLE}, tensor.data_type()))
          frozen.push_back({tensor.name(), "it belongs to a subgraph"});
  }

  bool isAllowedByOptions(StringRef name) const {
    bool isChosen = adapters.empty() ? options.train.empty() : adapters.contains(name);
    return (isChosen || matchesAny(options.train, name)) && !matchesAny(options.freeze, name);
  }

  /// Whether the initializer is a running statistic of one BatchNorm layer, and nothing else reads
  /// it. Nodes with the same parameters count as one layer that is applied several times.
  bool isStatisticOfOneLayer(StringRef name) const {
    ArrayRef<Reader> all = getReaders(name);
    auto isSameLayer = [&](const Reader &reader) {
      return isStatistic(*reader.node, reader.input) && reader.input == all[0].input &&
             llvm::equal(llvm::drop_begin(reader.node->input()),
                         llvm::drop_begin(all[0].node->input()));
    };
    return !all.empty() && llvm::all_of(all, isSameLayer) &&
           !isHalf(signature.constants.at(name).getElementType());
  }

  bool isKeptAsStatistic(StringRef name) const {
    return buffers.contains(name) || isStatisticOfOneLayer(name);
  }

  /// Whether the options keep a BatchNorm from updating its statistics: they freeze a statistic, or
  /// they train neither the layer's scale, its bias nor its mean.
  bool isFrozen(const onnx::NodeProto &norm) const {
    return matchesAny(options.freeze, norm.input(meanInput)) ||
           matchesAny(options.freeze, norm.input(varianceInput)) ||
           !(isAllowedByOptions(norm.input(1)) || isAllowedByOptions(norm.input(2)) ||
             matchesAny(options.train, norm.input(meanInput)));
  }

  /// Refuses a `glob` that matches none of the `names`, since it is probably a typing error.
  static void requireMatch(OptionId option, const std::string &glob, ArrayRef<StringRef> names,
                           StringRef kind) {
    if (llvm::none_of(names, [&](StringRef name) { return matches(glob, name); }))
      refuse(DiagnosticCode::InvalidOption, "{0} {1}", OptionSetting(option, glob),
             glob::describeNoMatch(glob, kind, llvm::to_vector_of<std::string>(names)));
  }

  void checkTrainGlobs(const Variables &variables) const {
    auto trainable = llvm::filter_to_vector(floatInitializers, [&](StringRef name) {
      return !isKeptAsStatistic(name) && !findReasonToFreeze(name, /*isNamed=*/true);
    });
    for (const std::string &glob : options.train) {
      auto frozen = llvm::find_if(variables.frozen, [&](auto &own) { return own.name == glob; });
      if (frozen != variables.frozen.end() && tracer.getUses(glob) != Uses())
        refuse(DiagnosticCode::NotTrainable,
               "{0} names an initializer that cannot be trained, since {1}",
               OptionSetting(OptionId::train, glob), frozen->reason);
      requireMatch(OptionId::train, glob, trainable, "float initializer that the loss depends on");
    }
  }

  /// Refuses variables that cannot be stored or updated, and a model that has no parameter.
  void checkParameters(const Variables &variables) const {
    for (auto [name, kind] : variables.kinds) {
      checkPublicName("trained initializer", name);
      if (name.starts_with(optimizerStatePrefix))
        refuse(DiagnosticCode::NotTrainable,
               "the initializer {0} cannot be trained, since a checkpoint keeps names that start "
               "with '{1}' for itself",
               quote(name), optimizerStatePrefix);
      bool changes = kind == VariableKind::Parameter || variables.updated.contains(name);
      if (Type type = getValue(name).getElementType(); changes && isHalf(type))
        refuse(DiagnosticCode::NotTrainable,
               "the trained tensor {0} is {1}, which is too coarse for small updates; export the "
               "model in float32, or add {2}",
               quote(name), getElementName(type), FixIt(OptionId::freeze, name.str()));
    }
    if (llvm::is_contained(variables.kinds.values(), VariableKind::Parameter))
      return;
    if (!adapters.empty())
      refuse(DiagnosticCode::NotTrainable,
             "there is no parameter to train: each adapter of {0} is frozen, or the loss does not "
             "depend on it",
             OptionId::lora);
    const auto *used = llvm::find_if(floatInitializers, [&](StringRef name) {
      return tracer.getUses(name) != Uses() && !isKeptAsStatistic(name);
    });
    if (used == floatInitializers.end())
      refuse(DiagnosticCode::NotTrainable,
             "there is no parameter to train: the loss depends on no floating-point initializer");
    constexpr const char *allFrozen =
        "there is no parameter to train: each initializer that the loss depends on is frozen";
    if (!isAllowedByOptions(*used))
      refuse(DiagnosticCode::NotTrainable, "{0}, such as {1}, since {2} and {3} leave it out",
             allFrozen, quote(*used), OptionId::train, OptionId::freeze);
    refuse(DiagnosticCode::NotTrainable, "{0}, such as {1}, since {2}", allFrozen, quote(*used),
           findReasonToFreeze(*used, /*isNamed=*/false).value_or(""));
  }

  /// Looks for a vector that is shared by mistake. Exporters merge equal initializers, such as the
  /// all-zero biases of an untrained model, and training would then keep those layers' biases tied.
  /// That is refused, but must be told apart from one layer that the model applies twice. Such a
  /// layer shares its other weights too, and reads the vector under one name, with no Identity.
  void checkMergedBias(Location location, StringRef name, bool isTrained) const {
    SmallVector<UseTracer::Layer> layers = tracer.findLayers(name);
    if (layers.size() < 2 || llvm::is_contained(options.train, name))
      return;
    bool hasAlias = llvm::any_of(
        getReaders(name), [](const Reader &reader) { return isOnnxOp(*reader.node, "Identity"); });
    DenseSet<StringRef> weights;
    for (const UseTracer::Layer &layer : layers)
      if (!layer.weight.empty())
        weights.insert(layer.weight);
    std::string sharing =
        formatv("{0} is the bias or scale of {1} layers", quote(name), layers.size());
    if ((hasAlias || weights.size() > 1 || exporter.hasLostTensors) &&
        ValueSummary(getValue(name)).isUniform)
      refuse(DiagnosticCode::NotTrainable,
             "{0}, and all its values are equal, so the exporter has merged their initializers; "
             "export again without its optimisations, or, if they are meant to be tied, add "
             "{1}",
             sharing, FixIt(OptionId::train, std::vector<std::string>{"*", name.str()}));
    if (isTrained && llvm::count_if(layers, std::mem_fn(&UseTracer::Layer::addsBias)) > 1)
      emitWarning(location) << DiagnosticCode::TiedParameters << sharing
                            << ", so training keeps them tied";
  }

  const onnx::GraphProto &graph;
  const Signature &signature;
  const ImportOptions &options;
  const llvm::StringSet<> &adapters;
  std::vector<const onnx::NodeProto *> nodes;
  llvm::StringMap<SmallVector<Reader>> readers;
  SmallVector<StringRef> initializers, floatInitializers;
  /// The tensors that a node updates, other than BatchNorm's statistics.
  llvm::SetVector<StringRef> buffers;
  ExporterNotes exporter = ExporterNotes(graph);
  UseTracer tracer;
};

} // namespace

Variables chooseVariables(Location location, const onnx::GraphProto &graph,
                          const Signature &signature, const ImportOptions &options,
                          const llvm::StringSet<> &adapters, TrialImport tryImport) {
  return ParameterChooser(graph, signature, options, adapters).choose(location, tryImport);
}

} // namespace dropforge
