#include "lib/Onnx/File/Signature.h"

#include "dropforge/IR/Conventions.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Support/Adapters.h"
#include "lib/Support/Checkpoint.h"
#include "lib/Support/Numbers.h"
#include "lib/Support/Text.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/JSON.h"

#include <set>

namespace dropforge {
namespace {

/// Reads the size of one `axis` of an input. Exporters write an unknown size in several ways, such
/// as "?" or -1. Two such sizes need not be equal, so each gets a symbol of its own.
Dim readDim(const onnx::TensorShapeProto::Dimension &dim, StringRef input, size_t axis) {
  if (dim.has_dim_value() && dim.dim_value() >= 0)
    return dim.dim_value();
  if (llvm::is_contained({"", "?", "*", "none", "null", "-1"}, StringRef(dim.dim_param()).lower()))
    return Dim::symbol(formatv("{0}_dim{1}", input, axis).str());
  return Dim::symbol(dim.dim_param());
}

/// An input's type, with its optional and sequence wrappers removed. The module requires an
/// optional input to be present, and takes a sequence as one stacked tensor.
struct InputType {
  explicit InputType(const onnx::ValueInfoProto &input) : type(&input.type()) {
    if (type->has_optional_type())
      type = &type->optional_type().elem_type();
    isSequence = type->has_sequence_type();
    if (isSequence)
      type = &type->sequence_type().elem_type();
  }

  const onnx::TypeProto *type;
  bool isSequence;
};

std::optional<Shape> readDeclaredShape(const onnx::ValueInfoProto &input) {
  auto [type, isSequence] = InputType(input);
  if (!type->tensor_type().has_shape())
    return std::nullopt;
  Shape shape;
  if (isSequence)
    shape.push_back(readDim({}, input.name(), 0));
  for (const auto &dim : type->tensor_type().shape().dim())
    shape.push_back(readDim(dim, input.name(), shape.size()));
  return shape;
}

bool isEqual(const HostTensor &lhs, const HostTensor &rhs) {
  return lhs.getElementType() == rhs.getElementType() && lhs.getShape() == rhs.getShape() &&
         lhs.getBytes() == rhs.getBytes();
}

void keepFirstOfEachName(google::protobuf::RepeatedPtrField<onnx::TensorProto> &tensors) {
  llvm::StringSet<> seen;
  llvm::erase_if(tensors, [&](auto &tensor) { return !seen.insert(tensor.name()).second; });
}

class SignatureReader {
public:
  SignatureReader(MLIRContext *context, onnx::ModelProto &model, TensorReader &tensors,
                  const ImportOptions &options)
      : context(context), model(model), tensors(tensors), options(options), sizes(options.dims) {}

  Signature read() {
    for (const onnx::ValueInfoProto &output : model.graph().output())
      checkPublicName("output", output.name());
    for (onnx::TensorProto &tensor : *model.mutable_graph()->mutable_initializer())
      withTensorName("initializer", tensor.name(), [&] {
        HostTensor value = tensors.take(tensor);
        auto [first, isNew] = signature.constants.try_emplace(tensor.name(), value);
        if (!isNew && !isEqual(first->second, value))
          refuse("it is defined twice, with different values");
      });
    keepFirstOfEachName(*model.mutable_graph()->mutable_initializer());
    if (!options.weights.empty())
      replaceWeights();
    for (const onnx::ValueInfoProto &input : model.graph().input())
      withTensorName("input", input.name(), [&] { readInput(input); });
    for (ModelInput &input : signature.inputs)
      withTensorName("input", input.name, [&] { applySizes(input); });
    separateNamesakes();
    return std::move(signature);
  }

private:
  /// Replaces initializers with the tensors of the safetensors file in the options.
  void replaceWeights() {
    std::shared_ptr<SafetensorsFile> file;
    try {
      file = std::make_shared<SafetensorsFile>(options.weights);
    } catch (const std::runtime_error &error) {
      refuse(DiagnosticCode::FileError, "{0}", printable(error.what()));
    }
    bool hasOptimizerState = isCheckpoint(*file);
    for (const auto &[name, stored] : file->getTensors()) {
      if (hasOptimizerState && name.starts_with(optimizerStatePrefix))
        continue;
      auto found = signature.constants.find(name);
      if (found == signature.constants.end() && isAdapterName(name)) {
        readAdapterWeight(name, stored, file);
        continue;
      }
      if (found == signature.constants.end())
        refuse(DiagnosticCode::InvalidOption,
               "{0} has the tensor {1}, but the model has no such initializer",
               printable(options.weights), quote(name));
      HostTensor &value = found->second;
      auto describe = [](StringRef type, ArrayRef<int64_t> shape) {
        return type.str() + " " + toString(llvm::to_vector_of<Dim>(shape));
      };
      std::string expected = describe(getElementName(value.getElementType()), value.getShape());
      if (std::string given = describe(stored.elementType, stored.shape); given != expected)
        refuse(DiagnosticCode::InvalidOption, "the initializer {0} is {1}, but {2} has it as {3}",
               quote(name), expected, printable(options.weights), given);
      signature.replaced.push_back(name);
      value = TensorReader::view(value.getElementType(), stored.shape,
                                 {{stored.bytes.data(), stored.bytes.size()}, file});
    }
  }

  void readAdapterWeight(const std::string &name, const StoredTensor &stored,
                         const std::shared_ptr<SafetensorsFile> &file) {
    if (stored.elementType != "float32")
      refuse(DiagnosticCode::InvalidOption, "an adapter is float32, but {0} has {1} as {2}",
             printable(options.weights), quote(name), stored.elementType);
    signature.adapterWeights.emplace(
        name, TensorReader::view(mlir::Float32Type::get(context), stored.shape,
                                 {{stored.bytes.data(), stored.bytes.size()}, file}));
    auto alpha = file->getMetadata().find(adapterAlphaKey);
    if (alpha == file->getMetadata().end())
      return;
    signature.adapterAlpha = fromText<double>(alpha->second);
    if (!signature.adapterAlpha || !std::isfinite(*signature.adapterAlpha))
      refuse(DiagnosticCode::FileError, "{0} is damaged: its adapters' alpha is {1}",
             printable(options.weights), quote(alpha->second));
  }

  void readInput(const onnx::ValueInfoProto &proto) {
    const std::string &name = proto.name();
    auto initializer = signature.constants.find(name);
    bool hasDefault = initializer != signature.constants.end();
    // An input that has an initializer is normally optional. But IR version 3 lists every weight as
    // an input, and training needs the weights as variables, so in both cases it stays an
    // initializer. It does with adapters too, which belong to constant weights.
    if (hasDefault && !options.constants.contains(name) &&
        (model.ir_version() <= 3 || options.fixDefaults || !options.loss.empty() ||
         !signature.adapterWeights.empty()))
      return;
    auto [type, isSequence] = InputType(proto);
    if (!type->has_tensor_type())
      refuse(DiagnosticCode::UnsupportedType,
             "only tensors, and sequences and optionals of them, are supported as inputs");
    if (isSequence)
      signature.sequences.insert(name);
    Type elementType = convertElementType(context, type->tensor_type().elem_type());
    std::optional<Shape> shape = readDeclaredShape(proto);

    if (auto given = options.constants.find(name); given != options.constants.end()) {
      HostTensor value = tensors.read(given->second, elementType);
      fixShape(shape, value.getShape());
      signature.constants.insert_or_assign(name, value);
      return;
    }
    if (auto given = options.shapes.find(name); given != options.shapes.end())
      fixShape(shape, given->second);
    std::optional<HostTensor> defaultValue;
    if (hasDefault) {
      defaultValue = initializer->second;
      signature.constants.erase(initializer);
      elementType = defaultValue->getElementType();
      shape = llvm::to_vector_of<Dim, 4>(defaultValue->getShape());
    }
    checkPublicName("input", name);
    if (!shape)
      refuse(DiagnosticCode::NeedsStaticShape, "the file gives it no shape; give one with {0}",
             FixIt(OptionId::shapes, name));
    checkShape(*shape, elementType);
    signature.inputs.push_back({name, getTensorType(*shape, elementType), defaultValue});
  }

  /// Replaces an input's `declared` shape with the `given` one, which must fit it. A symbol that
  /// gets a size this way has that size in the other inputs too, unless they are given their own.
  void fixShape(std::optional<Shape> &declared, ArrayRef<int64_t> given) {
    Shape shape = llvm::to_vector_of<Dim, 4>(given);
    bool fits = !declared || declared->size() == given.size();
    for (auto [dim, size] : llvm::zip(declared.value_or(shape), given)) {
      const Atom *symbol = dim.getAsAtom();
      if (symbol)
        sizes.try_emplace(symbol->name, size);
      fits &= symbol ? !options.dims.contains(symbol->name) || options.dims.at(symbol->name) == size
                     : dim == size;
    }
    if (!fits)
      refuse(DiagnosticCode::InvalidOption, "the shape {0} does not match {1}", toString(shape),
             toString(substituteSizes(declared.value_or(shape))));
    declared = shape;
  }

  Shape substituteSizes(Shape shape) const {
    for (Dim &dim : shape)
      if (const Atom *symbol = dim.getAsAtom(); symbol && sizes.contains(symbol->name))
        dim = sizes.at(symbol->name);
    return shape;
  }

  void applySizes(ModelInput &input) const {
    Shape shape = substituteSizes(getShape(input.type));
    checkShape(shape, input.type.getElementType());
    input.type = getTensorType(shape, input.type.getElementType());
  }

  /// ONNX says that axes of one name are equal, but ONNX Runtime does not hold a file to that, and
  /// exporters are often told one name for unrelated axes. So the general types give each axis
  /// after the first of a name the symbol that it would have had without one.
  void separateNamesakes() {
    std::set<Dim> taken, seen;
    for (const ModelInput &input : signature.inputs)
      llvm::copy(getShape(input.type), std::inserter(taken, taken.end()));
    for (ModelInput &input : signature.inputs) {
      Shape shape = getShape(input.type);
      for (auto [axis, size] : llvm::enumerate(shape)) {
        if (size.isStatic() || seen.insert(size).second)
          continue;
        Dim own = readDim({}, input.name, axis);
        while (!taken.insert(own).second)
          own = Dim::symbol(own.getAsAtom()->name + "_");
        signature.namesakes[own] = std::exchange(size, own);
      }
      input.generalType = getTensorType(shape, input.type.getElementType());
    }
  }

  MLIRContext *context;
  onnx::ModelProto &model;
  TensorReader &tensors;
  const ImportOptions &options;
  /// The symbols that have a fixed size.
  std::map<std::string, int64_t> sizes;
  Signature signature;
};

} // namespace

void checkOptionNames(const onnx::GraphProto &graph, const ImportOptions &options) {
  std::set<std::string> inputs, symbols;
  for (const onnx::ValueInfoProto &input : graph.input()) {
    inputs.insert(input.name());
    for (const Dim &dim : readDeclaredShape(input).value_or(Shape()))
      dim.forEachVariable([&](const Atom &symbol) { symbols.insert(symbol.name); });
  }
  auto check = [](const auto &given, const std::set<std::string> &known, StringRef kind) {
    for (const auto &[name, _] : given)
      if (!known.contains(name))
        refuse(DiagnosticCode::InvalidOption, "the model has {0}",
               text::describeUnknown(kind, name, std::vector(known.begin(), known.end())));
  };
  check(options.dims, symbols, "dimension");
  check(options.shapes, inputs, "input");
  check(options.constants, inputs, "input");
}

void checkPublicName(StringRef kind, StringRef name) {
  if (name.empty() || name.contains('\0') || !llvm::json::isUTF8(name))
    refuse("the name of each {0} must be UTF-8 text with no NUL, but one is {1}", kind,
           quote(name));
}

Signature readSignature(MLIRContext *context, onnx::ModelProto &model, TensorReader &tensors,
                        const ImportOptions &options) {
  return SignatureReader(context, model, tensors, options).read();
}

} // namespace dropforge
