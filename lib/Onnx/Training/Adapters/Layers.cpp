#include "lib/Onnx/Training/Adapters/Layers.h"

#include "lib/Support/Adapters.h"
#include "llvm/Support/Regex.h"

namespace dropforge {
namespace {

/// Removes the suffixes by which exporters and quantisers mark a weight.
StringRef getWeightStem(StringRef name) {
  for (StringRef before; before != name;) {
    before = name;
    for (StringRef suffix : {"_quantized", "_transposed", "_Transposed", "_Q4", "_Q8", "_Q2",
                             ".qweight", ".weight", "_weight", ".MatMul"})
      name.consume_back(suffix);
  }
  return name;
}

/// Whether an exporter made up the name, so that it says nothing about the model.
bool isMadeUp(StringRef name) {
  static const llvm::Regex pattern(
      "^(onnx::.*|(val|_v|_val)_[0-9]+.*|(t|permute|transpose)_[0-9]+|permute|.*_output_[0-9]+)$");
  return name.empty() || pattern.match(name);
}

class LayerNamer {
public:
  explicit LayerNamer(LoadedModel &model)
      : constants(model.signature.constants), readCounts(countReads(*model.proto.mutable_graph())) {
  }

  void name(Layer &layer) {
    StringRef weight = layer.front().weight, stem = getWeightStem(weight);
    bool isTelling = !isMadeUp(stem) && !llvm::all_of(weight, llvm::isDigit);
    std::string path = findModulePath(*layer.front().node);
    // A shared weight has the name of only one layer, as with a head that is tied to an embedding.
    if (isTelling && (path.empty() || ownsWeight(layer, readCounts)))
      take(layer, stem,
           weight.drop_front(stem.size()).contains("weight") && weight[stem.size()] == '.');
    else if (!path.empty())
      take(layer, path, true);
    else
      take(layer, getName(*layer.front().node), false);
  }

  void namePart(Layer &part) {
    std::string path = findModulePath(*part.front().node);
    take(part, path.empty() ? getName(*part.front().node) : StringRef(path), !path.empty());
  }

private:
  void take(Layer &layer, StringRef wanted, bool isModulePath) {
    auto isFree = [&](const std::string &name) {
      return !constants.contains(name + adapterSuffixA) &&
             !constants.contains(name + adapterSuffixB) && taken.insert(name).second;
    };
    layer.name = wanted.str();
    for (int number = 1; !isFree(layer.name); ++number)
      layer.name = formatv("{0}_{1}", wanted, number);
    layer.isModulePath = isModulePath && layer.name == wanted;
  }

  const llvm::StringMap<HostTensor> &constants;
  llvm::StringMap<int> readCounts;
  llvm::StringSet<> taken;
};

bool multipliesAlike(const Product &lhs, const Product &rhs) {
  return lhs.shape == rhs.shape && lhs.isTransposed == rhs.isTransposed && lhs.gain == rhs.gain &&
         lhs.isQuantized == rhs.isQuantized && lhs.obstacle == rhs.obstacle;
}

} // namespace

std::string findModulePath(const onnx::NodeProto &node) {
  // The current exporter records a Python list of the paths of all modules around the node, and
  // then the node's own name: ['', 'encoder', 'encoder.query', 'linear'].
  if (std::optional<StringRef> scopes = findMetadata(node, "pkg.torch.onnx.name_scopes"))
    return scopes->rsplit("', '").first.rsplit('\'').second.str();
  // The TorchScript one names a node as in /encoder/layer.0/query/MatMul. A module in a list
  // repeats the list's name, as in /layer1/layer1.0/conv1/Conv.
  StringRef name = node.name();
  if (!name.consume_front("/") || !name.contains('/'))
    return "";
  SmallVector<StringRef> steps;
  for (StringRef step : llvm::split(name.rsplit('/').first, '/')) {
    if (!steps.empty() && step.starts_with((steps.back() + ".").str()))
      steps.pop_back();
    steps.push_back(step);
  }
  return llvm::join(steps, ".");
}

llvm::StringMap<int> countReads(onnx::GraphProto &graph) {
  llvm::StringMap<int> counts;
  GraphIndex::forEach(graph, [&](const GraphIndex &index) {
    for (const onnx::ValueInfoProto &output : index.graph.output())
      ++counts[output.name()];
    for (const onnx::NodeProto *node : index.nodes)
      for (const std::string &input : node->input())
        ++counts[input];
  });
  return counts;
}

bool ownsWeight(const Layer &layer, const llvm::StringMap<int> &readCounts) {
  llvm::StringMap<int> own;
  DenseSet<const onnx::NodeProto *> steps;
  for (const Product &product : layer.products) {
    ++own[product.node->input(product.weightInput)];
    for (const onnx::NodeProto *step : product.path)
      own[step->input(0)] += steps.insert(step).second;
  }
  return llvm::all_of(
      own, [&](auto &entry) { return entry.second == readCounts.lookup(entry.first()); });
}

std::vector<Layer> findLayers(LoadedModel &model) {
  std::vector<Layer> layers;
  llvm::StringMap<SmallVector<size_t, 1>> byWeight;
  for (const Product &product : findProducts(model)) {
    SmallVector<size_t, 1> &sharers = byWeight[product.weight];
    const auto *found = llvm::find_if(sharers, [&](size_t position) {
      return multipliesAlike(layers[position].front(), product);
    });
    if (found != sharers.end()) {
      layers[*found].products.push_back(product);
    } else {
      sharers.push_back(layers.size());
      layers.push_back({"", false, {product}});
    }
  }
  LayerNamer namer(model);
  for (Layer &layer : layers)
    namer.name(layer);
  for (Layer &layer : layers)
    if (layer.products.size() > 1)
      for (const Product &product : layer.products)
        namer.namePart(layer.parts.emplace_back(Layer{"", false, {product}}));
  return layers;
}

} // namespace dropforge
