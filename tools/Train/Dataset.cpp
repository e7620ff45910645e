#include "tools/Train/Dataset.h"

#include "lib/Support/FileKinds.h"
#include "lib/Support/Text.h"
#include "tools/Common/Runtime.h"
#include "tools/Display/RunDisplay.h"

#include <numeric>
#include <random>
#include <ranges>
#include <set>

#include <zlib.h>

namespace dropforge {
namespace {

using text::quote;

bool holdsSafetensors(const std::string &path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored))
    return false;
  std::string start(4096, '\0');
  start.resize(std::fread(start.data(), 1, start.size(), openFile(path).get()));
  return isSafetensors(start);
}

/// Throws unless two arrays have equally many examples. The message counts them from `start`.
void requireSameSize(const ShardedArray &first, const ShardedArray &second, size_t start) {
  if (first.getSize() != second.getSize())
    throw std::runtime_error(quote(first.getName()) + " has " +
                             std::to_string(first.getSize() - start) + " examples, but " +
                             quote(second.getName()) + " has " +
                             std::to_string(second.getSize() - start));
}

std::string claimArray(const std::string &name, size_t bytes, uint32_t checksum) {
  return "\nhas data whose " + quote(name) + " has " + std::to_string(bytes) +
         " bytes with the checksum " + std::to_string(checksum);
}

/// Collective. Opens the arrays of a .npz file, in the order of their names.
std::vector<ExampleReader> openNpz(const std::string &path, const Ranks &ranks) {
  NpzArchive archive(path);
  std::vector<NpzArchive::Member> members = archive.getMembers();
  std::ranges::sort(members, {}, &NpzArchive::Member::name);
  std::string claims = "has data with " + std::to_string(members.size()) + " arrays in a .npz file";
  for (const NpzArchive::Member &member : members)
    claims += claimArray(member.name, member.size, member.checksum);
  ranks.agree(claims);
  std::vector<ExampleReader> arrays;
  for (const NpzArchive::Member &member : members)
    withErrorPrefix("array " + quote(member.name),
                    [&] { arrays.emplace_back(archive, member, ranks); });
  return arrays;
}

/// Collective. The format has no checksums, so the ranks can compare only those that they compute.
std::vector<ExampleReader> openSafetensors(const SafetensorsFile &file, const Ranks &ranks) {
  std::string claims =
      "has data with " + std::to_string(file.getTensors().size()) + " arrays in a safetensors file";
  for (const auto &[name, tensor] : file.getTensors())
    claims +=
        "\nhas data whose " + quote(name) + " is " + describe(tensor.elementType, tensor.shape);
  ranks.agree(claims);
  std::vector<ExampleReader> arrays;
  for (const std::string &name : std::views::keys(file.getTensors())) {
    withErrorPrefix("array " + quote(name), [&] { arrays.emplace_back(file, name, ranks); });
    claims += claimArray(name, arrays.back().getBytes(), arrays.back().checksum);
  }
  ranks.agree(claims);
  return arrays;
}

} // namespace

Dataset::Dataset(std::span<const std::string> paths, const DfModule *module, const Ranks &ranks)
    : name(paths.size() <= 3 ? text::join(paths, ", ") : paths.front() + " to " + paths.back()) {
  ranks.agree("has data in " + std::to_string(paths.size()) + " files");
  std::vector<std::vector<ExampleReader>> files;
  for (const std::string &path : paths) {
    std::optional<SafetensorsFile> tensors;
    if (withErrorPrefix(path, [&] { return holdsSafetensors(path); }))
      tensors.emplace(path);
    files.push_back(withErrorPrefix(
        path, [&] { return tensors ? openSafetensors(*tensors, ranks) : openNpz(path, ranks); }));
  }
  withErrorPrefix(name, [&] { findInputs(module, files); });
  for (size_t index = 0; index < paths.size(); ++index)
    withErrorPrefix(paths[index], [&] { append(std::move(files[index]), paths[index], ranks); });
  withErrorPrefix(name, [&] { checkSizes(); });
}

std::string Dataset::listInputs() const {
  std::string inputs;
  for (const ShardedArray &array : arrays)
    inputs += (inputs.empty() ? "" : ", ") + quote(array.getName());
  return inputs;
}

void Dataset::findInputs(const DfModule *module,
                         std::span<const std::vector<ExampleReader>> files) {
  std::set<std::string, std::less<>> names;
  for (const ExampleReader &shard : std::views::join(files))
    names.insert(shard.name);
  for (size_t index = 0; const DfTensorSpec *input = df_module_batch_input(module, index); ++index)
    if (!input->is_optional || names.contains(input->name))
      arrays.emplace_back(*input);
  for (const ShardedArray &array : arrays)
    if (!names.contains(array.getName()))
      throw std::runtime_error("it must have one array named " + quote(array.getName()) +
                               "; a step takes " + listInputs() + ", and it has " +
                               text::list(std::vector(names.begin(), names.end())));
}

void Dataset::append(std::vector<ExampleReader> shards, const std::string &path,
                     const Ranks &ranks) {
  for (const ExampleReader &shard : shards)
    if (std::ranges::count(arrays, shard.name, &ShardedArray::getName) == 0)
      throw std::runtime_error("it has the array " + quote(shard.name) +
                               ", but a step takes only " + listInputs());
  // The arrays of one file are of the same examples, so they must start and end together.
  const ShardedArray *first = nullptr;
  size_t start = 0;
  for (ShardedArray &array : arrays) {
    auto shard = std::ranges::find(shards, array.getName(), &ExampleReader::name);
    if (shard == shards.end())
      continue;
    if (std::ranges::count(shards, array.getName(), &ExampleReader::name) > 1)
      throw std::runtime_error("it has several arrays named " + quote(array.getName()));
    if (!first)
      std::tie(first, start) = std::pair(&array, array.getSize());
    if (array.getSize() != start)
      throw std::runtime_error("the files before it have " + std::to_string(start) +
                               " examples of " + quote(first->getName()) + ", but " +
                               std::to_string(array.getSize()) + " of " + quote(array.getName()));
    checksum = crc32_combine(checksum, shard->checksum, z_off_t(shard->getBytes()));
    array.append(std::move(*shard), path, ranks);
    requireSameSize(*first, array, start);
  }
}

void Dataset::checkSizes() const {
  for (const ShardedArray &array : arrays)
    requireSameSize(arrays.front(), array, 0);
  if (getSize() == 0)
    throw std::runtime_error("it has no examples");
}

std::span<const DfTensor> Dataset::readBatch(std::span<const size_t> examples) {
  if (!std::ranges::equal(examples, batchExamples)) {
    batchExamples.assign(examples.begin(), examples.end());
    tensors.clear();
    for (ShardedArray &array : arrays)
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
