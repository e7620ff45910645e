#include "lib/Onnx/Training/Adapters/ChooseAdapters.h"

#include "lib/Onnx/Refusal.h"
#include "lib/Support/Adapters.h"
#include "lib/Support/Glob.h"
#include "lib/Support/Numbers.h"
#include "lib/Support/Text.h"
#include "llvm/Support/xxhash.h"

#include <random>

namespace dropforge {
namespace {

constexpr int64_t defaultRank = 8;
constexpr double defaultAlpha = 16;

/// Whether `pattern` matches a name of the weight. That includes those which PyTorch had for it.
bool matchesWeight(const std::string &pattern, const Layer &layer) {
  return glob::matches(pattern, layer.front().weight) || glob::matches(pattern, layer.name) ||
         glob::matches(pattern, layer.name + ".weight");
}

bool matchesNode(const std::string &pattern, const Layer &single) {
  const Product &product = single.front();
  std::string path = findModulePath(*product.node);
  return glob::matches(pattern, getName(*product.node)) || glob::matches(pattern, single.name) ||
         glob::matches(pattern, product.node->input(product.weightInput)) ||
         (!path.empty() && glob::matches(pattern, path));
}

/// PEFT's initialisation of A, which is PyTorch's for a linear layer: uniform within one over the
/// root of the number of inputs. The layer's name is the seed.
HostTensor drawUniform(Type type, ArrayRef<int64_t> shape, StringRef name) {
  HostTensor tensor(type, shape);
  double bound = 1 / std::sqrt(double(llvm::product_of(shape.drop_front())));
  std::mt19937_64 generator(llvm::xxh3_64bits(name));
  auto *values = reinterpret_cast<float *>(tensor.getMutableData());
  std::generate_n(values, tensor.getElementCount(),
                  [&] { return float(bound * (std::ldexp(double(generator()), -63) - 1)); });
  return tensor;
}

class AdapterChooser {
public:
  AdapterChooser(Location location, const Signature &signature, ArrayRef<Layer> layers,
                 const ImportOptions &options)
      : location(location), signature(signature), options(options), layers(layers),
        given(signature.adapterWeights) {}

  std::vector<Adapter> choose(bool trains) {
    if (!trains && given.empty())
      refuse(DiagnosticCode::InvalidOption, "{0} needs {1}, since {2} has no adapters",
             OptionId::lora, FixIt(OptionId::loss), printable(options.weights));
    for (const std::string &pattern : options.lora)
      checkGlob(pattern);
    readSettings();
    std::vector<Adapter> adapters;
    for (const Layer &layer : layers) {
      auto isWanted = [&](const Layer &own) {
        return isGiven(own) || (trains && findObstacle(own).empty() &&
                                llvm::any_of(options.lora, [&](auto &pattern) {
                                  return matchesWeight(pattern, layer) || matchesNode(pattern, own);
                                }));
      };
      bool isWhole =
          layer.parts.empty()
              ? isWanted(layer)
              : isGiven(layer) ||
                    (llvm::all_of(layer.parts, isWanted) &&
                     llvm::none_of(layer.parts, [&](auto &part) { return isGiven(part); }));
      if (isWhole)
        adapters.push_back(makeAdapter(layer, trains));
      else
        for (const Layer &part : llvm::make_filter_range(layer.parts, isWanted))
          adapters.push_back(makeAdapter(part, trains));
    }
    if (!given.empty())
      refuseUnknown(given.begin()->first);
    return adapters;
  }

private:
  bool isGiven(const Layer &layer) const {
    return given.contains(layer.name + adapterSuffixA) ||
           given.contains(layer.name + adapterSuffixB);
  }

  /// As in PEFT, a weight that is trained whole gets no adapter.
  bool isTrained(const Product &product) const {
    return isWideFloat(signature.constants.at(product.weight).getElementType()) &&
           glob::matchesAny(options.train, product.weight) &&
           !glob::matchesAny(options.freeze, product.weight);
  }

  StringRef findObstacle(const Layer &layer) const {
    return isTrained(layer.front()) ? "its whole weight is trained" : layer.front().obstacle;
  }

  std::vector<std::string> listNames() const {
    std::vector<std::string> names;
    for (const Layer &layer : layers)
      names.push_back(layer.name);
    return names;
  }

  /// Refuses a glob that gives no layer an adapter, and warns of the layers that it cannot.
  void checkGlob(const std::string &pattern) const {
    auto matched =
        llvm::filter_to_vector(llvm::make_pointer_range(layers), [&](const Layer *layer) {
          auto isNamed = [&](const Layer &single) { return matchesNode(pattern, single); };
          return matchesWeight(pattern, *layer) ||
                 (layer->parts.empty() ? isNamed(*layer) : llvm::any_of(layer->parts, isNamed));
        });
    OptionSetting setting(OptionId::lora, pattern);
    if (matched.empty())
      refuse(DiagnosticCode::InvalidOption, "{0} {1}", setting,
             glob::describeNoMatch(pattern, "product with a constant weight", listNames()));
    if (llvm::none_of(matched, [&](const Layer *layer) { return findObstacle(*layer).empty(); }))
      refuse(DiagnosticCode::InvalidOption,
             "{0} matches {1}, which cannot have an adapter, since {2}", setting,
             quote(matched.front()->name), findObstacle(*matched.front()));
    llvm::erase_if(matched, [](const Layer *layer) { return layer->front().obstacle.empty(); });
    if (!matched.empty())
      emitWarning(location) << DiagnosticCode::OptionHasNoEffect << setting
                            << " gives no adapter to " << quote(matched.front()->name)
                            << (matched.size() > 1
                                    ? formatv(" and {0} more", matched.size() - 1).str()
                                    : "")
                            << ", since " << matched.front()->front().obstacle;
  }

  /// Takes the rank and alpha from the given adapters, and else from the options.
  void readSettings() {
    rank = options.loraRank.value_or(defaultRank);
    alpha = signature.adapterAlpha.value_or(options.loraAlpha.value_or(defaultAlpha));
    if (given.empty())
      return;
    if (options.loraAlpha.value_or(alpha) != alpha)
      refuse(DiagnosticCode::InvalidOption,
             "the adapters in {0} were trained with the alpha {1}, but {2} is {3}",
             printable(options.weights), toText(alpha), OptionId::loraAlpha,
             toText(*options.loraAlpha));
    if (!signature.adapterAlpha && !options.loraAlpha && options.lora.empty())
      refuse(DiagnosticCode::InvalidOption,
             "{0} has adapters, but does not record their alpha; give it with {1}",
             printable(options.weights), FixIt(OptionId::loraAlpha));
    const auto &[name, first] = *given.begin();
    if (!options.loraRank && first.getShape().size() > 1)
      rank = std::max<int64_t>(first.getShape()[name.ends_with(adapterSuffixA) ? 0 : 1], 1);
  }

  Adapter makeAdapter(const Layer &layer, bool trains) {
    checkPublicName("layer with an adapter", layer.name);
    if (StringRef obstacle = trains ? findObstacle(layer) : layer.front().obstacle;
        !obstacle.empty())
      refuse(DiagnosticCode::InvalidOption,
             "{0} has an adapter for {1}, which cannot have one, since {2}",
             printable(options.weights), quote(layer.name), obstacle);
    SmallVector<int64_t> shapeOfA = layer.front().shape, shapeOfB(shapeOfA.size(), 1);
    shapeOfB[0] = std::exchange(shapeOfA[0], rank);
    shapeOfB[1] = rank;
    if (isGiven(layer)) {
      HostTensor a = takeGiven(layer.name + adapterSuffixA, shapeOfA);
      return {layer, a, takeGiven(layer.name + adapterSuffixB, shapeOfB), alpha};
    }
    Type f32 = mlir::Float32Type::get(location.getContext());
    return {layer, drawUniform(f32, shapeOfA, layer.name), HostTensor(f32, shapeOfB), alpha};
  }

  HostTensor takeGiven(const std::string &name, ArrayRef<int64_t> shape) {
    auto entry = given.extract(name);
    if (!entry)
      refuse(DiagnosticCode::InvalidOption, "{0} has only half of an adapter: it lacks {1}",
             printable(options.weights), quote(name));
    auto describe = [](ArrayRef<int64_t> sizes) {
      return toString(llvm::to_vector_of<Dim>(sizes));
    };
    if (entry.mapped().getShape() != shape)
      refuse(DiagnosticCode::InvalidOption,
             "at the rank {0}, {1} has the shape {2}, but {3} has it as {4}", rank, quote(name),
             describe(shape), printable(options.weights), describe(entry.mapped().getShape()));
    return entry.mapped();
  }

  [[noreturn]] void refuseUnknown(StringRef tensor) const {
    refuse(DiagnosticCode::InvalidOption, "{0} has the tensor {1}, but the model has {2}",
           printable(options.weights), quote(tensor),
           text::describeUnknown("layer", tensor.rsplit('.').first, listNames()));
  }

  Location location;
  const Signature &signature;
  const ImportOptions &options;
  ArrayRef<Layer> layers;
  /// The tensors from the option `weights` that no adapter has taken yet.
  std::map<std::string, HostTensor> given;
  int64_t rank = 0;
  double alpha = 0;
};

} // namespace

std::vector<Adapter> chooseAdapters(Location location, const Signature &signature,
                                    ArrayRef<Layer> layers, const ImportOptions &options,
                                    bool trains) {
  return AdapterChooser(location, signature, layers, options).choose(trains);
}

} // namespace dropforge
