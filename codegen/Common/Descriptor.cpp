#include "codegen/Common/Descriptor.h"

#include "codegen/Common/Kernels.h"
#include "dropforge/abi.h"
#include "llvm/IR/Constants.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

namespace dropforge {
namespace {

using llvm::Constant;

int64_t getOnnxType(Type type) {
  static const llvm::StringMap<int64_t> numbers = {
      {"float32", 1}, {"uint8", 2},   {"int8", 3},     {"uint16", 4},   {"int16", 5},
      {"int32", 6},   {"int64", 7},   {"bool", 9},     {"float16", 10}, {"float64", 11},
      {"uint32", 12}, {"uint64", 13}, {"bfloat16", 16}};
  return numbers.at(getElementName(type));
}

/// Every struct of `abi.h` is a row of 8-byte words, which are given here in the header's order.
class DescriptorBuilder {
public:
  DescriptorBuilder(llvm::Module &module, const Program &program)
      : module(module), program(program) {}

  void addDescriptor(const Machine &machine) {
    auto *weights = new llvm::GlobalVariable(
        module, llvm::Type::getInt8Ty(module.getContext()),
        /*isConstant=*/true, llvm::GlobalValue::ExternalLinkage, nullptr, weightsSymbol);
    weights->setVisibility(llvm::GlobalValue::HiddenVisibility);
    llvm::GlobalVariable *descriptor = record<DfDescriptor>(
        word(DF_MAGIC), version(), word(sizeof(DfDescriptor)), text(DROPFORGE_VERSION),
        text(stringifyMode(program.mode)), text("cpu"), text(machine.cpu),
        word(program.resources.size()), texts(program.resources), weights,
        word(program.weights.bytes), word(1), list({entryPoint()}));
    descriptor->setName(DF_DESCRIPTOR_SYMBOL);
    descriptor->setLinkage(llvm::GlobalValue::ExternalLinkage);
  }

  void addNote(const Machine &machine) {
    llvm::LLVMContext &context = module.getContext();
    std::array<uint32_t, 3> header = {sizeof(DF_NOTE_NAME), sizeof(DfNote), DF_NOTE_TYPE};
    std::string name = DF_NOTE_NAME;
    name.resize(llvm::alignTo(sizeof(DF_NOTE_NAME), 4));
    llvm::GlobalVariable *note = global(llvm::ConstantStruct::getAnon(
        {llvm::ConstantDataArray::get(context, header),
         llvm::ConstantDataArray::getString(context, name, /*AddNull=*/false),
         fields<DfNote>(word(DF_MAGIC), version(), word(machine.featureBits), word(0), word(0))},
        /*Packed=*/true));
    note->setSection(".note.dropforge");
    note->setAlignment(llvm::Align(4));
    llvm::appendToUsed(module, note);
  }

private:
  Constant *entryPoint() {
    auto tensors = [&](ArrayRef<Program::Tensor> all) {
      return list(llvm::map_to_vector(all, [&](const auto &one) { return tensor(one); }));
    };
    auto symbols =
        llvm::map_to_vector(program.symbols, [](const Dim &dim) { return dim.getAsAtom()->name; });
    auto launches = llvm::map_to_vector(program.launches, [&](const auto &launch) -> Constant * {
      return record<DfLaunchInfo>(text(launch.kernel), text(launch.nodes),
                                  word(launch.checks.size()), texts(launch.checks));
    });
    return record<DfEntryPoint>(
        text("forward"), word(program.inputs.size()), tensors(program.inputs),
        word(program.outputs.size()), tensors(program.outputs), word(symbols.size()),
        texts(symbols), word(program.guards.size()), texts(program.guards), word(launches.size()),
        list(launches), module.getFunction(planFunctionName), module.getFunction(runFunctionName));
  }

  Constant *tensor(const Program::Tensor &tensor) {
    auto dims = llvm::map_to_vector(getShape(tensor.type), [&](const Dim &dim) -> Constant * {
      const Dim *symbol = llvm::find(program.symbols, dim);
      bool isSymbol = symbol != program.symbols.end();
      return record<DfDimInfo>(word(dim.getStatic().value_or(-1)),
                               word(isSymbol ? symbol - program.symbols.begin() : -1),
                               text(isSymbol ? dim.getAsAtom()->name : dim.str()));
    });
    return record<DfTensorInfo>(text(tensor.name), word(getOnnxType(tensor.type)),
                                word(dims.size()), list(dims), word(tensor.defaultOffset));
  }

  template <typename Struct, typename... Words>
  Constant *fields(Words... words) {
    static_assert(sizeof(Struct) == 8 * sizeof...(Words), "abi.h has other fields");
    return llvm::ConstantStruct::getAnon({words...});
  }

  template <typename Struct, typename... Words>
  llvm::GlobalVariable *record(Words... words) {
    return global(fields<Struct>(words...));
  }

  Constant *word(uint64_t value) {
    return llvm::ConstantInt::get(llvm::Type::getInt64Ty(module.getContext()), value);
  }

  Constant *version() { return word(uint64_t(DF_ABI_MINOR) << 32 | DF_ABI_MAJOR); }

  Constant *text(StringRef value) {
    return global(llvm::ConstantDataArray::getString(module.getContext(), value));
  }

  Constant *texts(ArrayRef<std::string> values) {
    return list(llvm::map_to_vector(values, [&](StringRef value) { return text(value); }));
  }

  Constant *list(ArrayRef<Constant *> pointers) {
    auto *type =
        llvm::ArrayType::get(llvm::PointerType::get(module.getContext(), 0), pointers.size());
    return global(llvm::ConstantArray::get(type, pointers));
  }

  llvm::GlobalVariable *global(Constant *value) {
    llvm::GlobalVariable *&variable = globals[value];
    if (!variable)
      variable = new llvm::GlobalVariable(module, value->getType(), /*isConstant=*/true,
                                          llvm::GlobalValue::PrivateLinkage, value);
    return variable;
  }

  llvm::Module &module;
  const Program &program;
  DenseMap<Constant *, llvm::GlobalVariable *> globals;
};

} // namespace

void addDescriptor(llvm::Module &module, const Program &program, const Machine &machine) {
  DescriptorBuilder builder(module, program);
  builder.addDescriptor(machine);
  builder.addNote(machine);
}

} // namespace dropforge
