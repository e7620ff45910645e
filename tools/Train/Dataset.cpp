#include "tools/Train/Dataset.h"

#include "lib/Support/Arrays/Conversion.h"
#include "lib/Support/Text.h"
#include "tools/Common/Runtime.h"
#include "tools/Display/RunDisplay.h"

#include <numeric>
#include <random>

namespace dropforge {

using text::quote;

Dataset::Dataset(const std::string &path, const DfModule *module, const Ranks &ranks) : path(path) {
  withErrorPrefix(path, [&] {
    NpzArchive archive(path);
    std::vector<NpzArchive::Member> members = archive.getMembers();
    std::ranges::sort(members, {}, &NpzArchive::Member::name);
    std::string claims = "has data with " + std::to_string(members.size()) + " arrays";
    for (const NpzArchive::Member &member : members)
      claims += "\nhas data whose " + quote(member.name) + " has " + std::to_string(member.size) +
                " bytes with the checksum " + std::to_string(member.checksum);
    ranks.agree(claims);

    for (const NpzArchive::Member &member : members)
      withErrorPrefix("array " + quote(member.name),
                      [&] { arrays.emplace_back(archive, member, ranks); });
    checkAgainst(module);
    for (size_t index = 0; const DfTensorSpec *input = df_module_batch_input(module, index);
         ++index)
      withErrorPrefix("array " + quote(input->name), [&] {
        std::ranges::find(arrays, input->name, &ExampleReader::name)->convertTo(input->type, ranks);
      });
  });
}

/// The runtime checks each batch too, but would find a fault in the validation data only after a
/// whole epoch.
void Dataset::checkAgainst(const DfModule *module) const {
  std::string needed;
  std::vector<const DfTensorSpec *> inputs;
  while (const DfTensorSpec *input = df_module_batch_input(module, inputs.size()))
    needed += (needed.empty() ? "" : ", ") + quote(inputs.emplace_back(input)->name);
  std::vector<std::string> names;
  std::ranges::transform(arrays, std::back_inserter(names), &ExampleReader::name);
  auto refuse = [](const std::string &message) { throw std::runtime_error(message); };
  for (const DfTensorSpec *input : inputs)
    if (std::ranges::count(arrays, input->name, &ExampleReader::name) != 1)
      refuse("it must have one array named " + quote(input->name) + "; a step takes " + needed +
             ", and it has " + text::list(names));
  if (arrays.empty() || arrays.front().shape.front() == 0)
    refuse("it has no examples");

  for (const ExampleReader &array : arrays) {
    auto found = std::ranges::find(inputs, array.name, &DfTensorSpec::name);
    if (found == inputs.end())
      refuse("it has the array " + quote(array.name) + ", but a step takes only " + needed);
    const DfTensorSpec &input = **found;
    DfElementType type = findElementType(array.elementType);
    bool fits =
        (type == input.type || isConvertible(type, input.type)) && array.shape.size() == input.rank;
    for (size_t axis = 1; fits && axis < input.rank; ++axis)
      fits = input.shape[axis] < 0 || input.shape[axis] == array.shape[axis];
    if (!fits)
      refuse("the array " + quote(array.name) + " is " + describe(array.elementType, array.shape) +
             ", but a batch of it must be " + describe(input));
  }
  const ExampleReader &first =
      *std::ranges::find(arrays, inputs.front()->name, &ExampleReader::name);
  for (const ExampleReader &array : arrays)
    if (array.shape.front() != first.shape.front())
      refuse(quote(first.name) + " has " + std::to_string(first.shape.front()) + " examples, but " +
             quote(array.name) + " has " + std::to_string(array.shape.front()));
}

std::span<const DfTensor> Dataset::readBatch(std::span<const size_t> examples) {
  if (!std::ranges::equal(examples, batchExamples)) {
    batchExamples.assign(examples.begin(), examples.end());
    tensors.clear();
    for (ExampleReader &array : arrays)
      tensors.push_back(array.read(examples));
  }
  return examples.empty() ? std::span<const DfTensor>() : tensors;
}

/// This is a Fisher-Yates shuffle by hand: the C++ standard specifies the engine's numbers, but not
/// how `std::shuffle` uses them.
std::vector<size_t> orderExamples(size_t count, std::optional<uint64_t> seed, uint64_t epoch) {
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (!seed)
    return order;
  std::seed_seq sequence = {*seed, *seed >> 32, epoch};
  std::mt19937_64 engine(sequence);
  for (size_t remaining = count; remaining > 1; --remaining)
    std::swap(order[remaining - 1], order[engine() % remaining]);
  return order;
}

} // namespace dropforge
