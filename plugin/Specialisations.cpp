#include "plugin/Specialisations.h"

#include "plugin/HostThreads.h"

#include <algorithm>

namespace dropforge::plugin {
namespace {

/// Each module has its own copy of the weights.
constexpr uint32_t mostModules = 8;

bool fits(const Signature &signature, std::span<const DfTensorView> inputs) {
  return std::ranges::equal(
      signature, inputs, [](const TensorType &type, const DfTensorView &input) {
        return std::ranges::equal(
            *type.shape, std::span(input.tensor.shape, input.tensor.rank),
            [](const Axis &axis, int64_t size) { return axis.size < 0 || axis.size == size; });
      });
}

/// Keeps what the inputs bear out, and makes each other size symbolic.
Signature relax(Signature signature, std::span<const DfTensorView> inputs) {
  for (size_t index = 0; index < inputs.size(); ++index) {
    const DfTensor &tensor = inputs[index].tensor;
    std::vector<Axis> &shape = *signature[index].shape;
    if (shape.size() != tensor.rank)
      shape.assign(tensor.rank, Axis());
    for (size_t axis = 0; axis < tensor.rank; ++axis)
      if (shape[axis].size != tensor.shape[axis])
        shape[axis].size = -1;
  }
  return signature;
}

} // namespace

Specialisations::Specialisations(const PartitionModel &model, const KeptWeights &weights,
                                 const SessionContext &context, uint32_t partition,
                                 Signature signature, const LoadedModule &module)
    : model(model), weights(weights), context(context), partition(partition),
      first(open(std::move(signature), module, 0)) {}

const Specialisation &Specialisations::get(std::span<const DfTensorView> inputs) {
  if (fits(first.signature, inputs))
    return first;
  std::scoped_lock lock(mutex);
  for (const Specialisation &known : later)
    if (fits(known.signature, inputs))
      return known;
  static const Specialisation none = {{}, nullptr, "its inputs have had too many different ranks"};
  return later.size() + 1 < mostModules
             ? later.emplace_back(compile(relax(first.signature, inputs)))
             : none;
}

Specialisation Specialisations::compile(const Signature &signature) const {
  try {
    ModuleSource source(context, weights.getDigest(),
                        [&](const auto &path) { weights.write(path); });
    std::variant<LoadedModule, Message> outcome = source.get(model, signature);
    if (const auto *refusal = std::get_if<Message>(&outcome))
      return {signature, nullptr, refusal->text};
    return open(signature, std::get<LoadedModule>(outcome), later.size() + 1);
  } catch (const std::runtime_error &error) {
    return {signature, nullptr, error.what()};
  }
}

Specialisation Specialisations::open(Signature signature, const LoadedModule &module,
                                     uint32_t number) const {
  DfError error;
  DfSession *created = nullptr;
  if (df_session_create(module.pointer.get(), 1, &created, &error) != DF_OK)
    throw std::runtime_error(error.message);
  std::shared_ptr<DfSession> session(created, df_session_release);
  if (df_session_borrow_threads(created, runOnHostThreads, context.settings.threads, &error) !=
      DF_OK)
    throw std::runtime_error(error.message);
  if (context.settings.seed)
    df_session_set_seed(created, *context.settings.seed, partition * mostModules + number);
  return {std::move(signature), session, "", module.assumesRanks || model.mayChangeRanks};
}

} // namespace dropforge::plugin
