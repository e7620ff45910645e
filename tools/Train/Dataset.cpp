#include "tools/Train/Dataset.h"

#include "lib/Support/Conversion.h"
#include "lib/Support/Text.h"
#include "tools/RunDisplay.h"
#include "tools/Runtime.h"

#include <cstring>
#include <filesystem>
#include <numeric>
#include <random>
#include <utility>

#include <sys/mman.h>
#include <unistd.h>

namespace dropforge {
namespace {

/// Touching a row can map megabytes around it, so a large array's pages are given back after every
/// few rows. They stay in the system's cache, and do not count as this process's memory.
constexpr size_t rowsBetweenReleases = 16, smallMapping = size_t(64) << 20;

File makeTemporaryFile() {
  std::string path = std::filesystem::temp_directory_path() / "dropforge-data-XXXXXX";
  File file(fdopen(mkstemp(path.data()), "w+b"), std::fclose);
  if (!file)
    throw std::runtime_error("cannot unpack it to " + path + ": " + std::strerror(errno));
  unlink(path.c_str());
  return file;
}

void append(FILE *file, std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file) != bytes.size() || std::fflush(file) != 0)
    throw std::runtime_error(std::string("cannot unpack it to a temporary file: ") +
                             std::strerror(errno));
}

using text::quote;

} // namespace

Dataset::Dataset(const std::string &path, const DfModule *module) : path(path) {
  about(path, [&] {
    NpzArchive archive(path);
    for (const NpzArchive::Member &member : archive.getMembers())
      arrays.push_back(about("array " + quote(member.name), [&] { return map(archive, member); }));
    checkAgainst(module);
    for (size_t index = 0; const DfTensorSpec *input = df_module_batch_input(module, index);
         ++index)
      about("array " + quote(input->name),
            [&] { convert(*std::ranges::find(arrays, input->name, &Array::name), input->type); });
  });
  size = arrays.front().shape.front();
  for (const Array &array : arrays)
    tensors.push_back({array.name.c_str(), findElementType(array.elementType), array.shape.size(),
                       array.shape.data(), nullptr});
}

Dataset::Array Dataset::map(const NpzArchive &archive, const NpzArchive::Member &member) {
  File unpacked = member.offset ? File(nullptr, std::fclose) : makeTemporaryFile();
  std::string start;
  size_t length = 0;
  archive.stream(member, [&](std::string_view piece) {
    if (std::exchange(length, length + piece.size()) == 0)
      start = piece;
    if (unpacked)
      append(unpacked.get(), piece);
  });
  NpyHeader header = decodeNpyHeader(start, length);
  if (header.shape.empty())
    throw std::runtime_error("it has no axis for the examples");
  size_t dataBytes = length - header.dataOffset,
         offset = member.offset.value_or(0) + header.dataOffset;
  if (header.isBigEndian || header.isColumnMajor) {
    unpacked = makeTemporaryFile();
    append(unpacked.get(), decodeNpy(archive.read(member)).bytes);
    offset = 0;
  }

  Array array = {.name = member.name,
                 .elementType = header.elementType,
                 .shape = header.shape,
                 .rowBytes = dataBytes / std::max<size_t>(header.shape.front(), 1)};
  mapRows(array, unpacked ? unpacked.get() : archive.getFile(), offset);
  return array;
}

void Dataset::mapRows(Array &array, FILE *file, size_t offset) {
  size_t skipped = offset % getpagesize();
  size_t bytes = std::max<size_t>(skipped + array.shape.front() * array.rowBytes, 1);
  void *address =
      mmap(nullptr, bytes, PROT_READ, MAP_SHARED, fileno(file), off_t(offset - skipped));
  if (address == MAP_FAILED)
    throw std::runtime_error(std::string("cannot map it: ") + std::strerror(errno));
  array.mapping = {address, [=](void *mapped) { munmap(mapped, bytes); }};
  array.mappedBytes = bytes;
  array.rows = static_cast<const char *>(address) + skipped;
}

/// All of it at once, so that a value that does not fit is found before the first step.
void Dataset::convert(Array &array, DfElementType to) {
  constexpr size_t pieceBytes = size_t(1) << 20;
  DfElementType from = findElementType(array.elementType);
  if (from == to)
    return;
  auto rescale = [&](size_t bytes) { return bytes / df_element_size(from) * df_element_size(to); };
  File converted = makeTemporaryFile();
  std::string_view source(array.rows, array.shape.front() * array.rowBytes);
  for (size_t start = 0; start < source.size(); start += pieceBytes) {
    std::string_view piece = source.substr(start, pieceBytes);
    std::string target(rescale(piece.size()), '\0');
    convertElements(piece, from, target.data(), to);
    append(converted.get(), target);
    madvise(array.mapping.get(), array.mappedBytes, MADV_DONTNEED);
  }
  array.elementType = df_element_name(to);
  array.rowBytes = rescale(array.rowBytes);
  mapRows(array, converted.get(), 0);
}

/// The runtime checks every batch, but a fault in the validation data should not wait for an epoch.
void Dataset::checkAgainst(const DfModule *module) const {
  std::string needed;
  std::vector<const DfTensorSpec *> inputs;
  while (const DfTensorSpec *input = df_module_batch_input(module, inputs.size()))
    needed += (needed.empty() ? "" : ", ") + quote(inputs.emplace_back(input)->name);
  std::vector<std::string> names;
  std::ranges::transform(arrays, std::back_inserter(names), &Array::name);
  auto refuse = [](const std::string &message) { throw std::runtime_error(message); };
  for (const DfTensorSpec *input : inputs)
    if (std::ranges::count(arrays, input->name, &Array::name) != 1)
      refuse("it must have one array named " + quote(input->name) + "; a step takes " + needed +
             ", and it has " + text::list(names));
  if (arrays.empty() || arrays.front().shape.front() == 0)
    refuse("it has no examples");

  for (const Array &array : arrays) {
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
    if (const Array &first = arrays.front(); array.shape.front() != first.shape.front())
      refuse(quote(first.name) + " has " + std::to_string(first.shape.front()) + " examples, but " +
             quote(array.name) + " has " + std::to_string(array.shape.front()));
  }
}

std::span<const DfTensor> Dataset::readBatch(std::span<const size_t> examples) {
  for (size_t index = 0; Array &array : arrays) {
    array.shape.front() = int64_t(examples.size());
    array.batch.resize(examples.size() * array.rowBytes);
    for (char *next = array.batch.data(); size_t example : examples) {
      next = std::copy_n(array.rows + example * array.rowBytes, array.rowBytes, next);
      if (array.mappedBytes > smallMapping && ++array.rowsRead % rowsBetweenReleases == 0)
        madvise(array.mapping.get(), array.mappedBytes, MADV_DONTNEED);
    }
    tensors[index++].data = array.batch.data();
  }
  return tensors;
}

size_t Dataset::countLabels(std::span<const size_t> examples) const {
  constexpr int64_t ignored = -100;
  const Array &labels = *std::ranges::find(arrays, "labels", &Array::name);
  size_t count = 0;
  for (size_t example : examples)
    for (size_t offset = 0; offset < labels.rowBytes; offset += sizeof ignored)
      count += std::memcmp(labels.rows + example * labels.rowBytes + offset, &ignored,
                           sizeof ignored) != 0;
  return count;
}

/// The standard fixes what this engine gives, but not what `std::shuffle` does with it.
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
