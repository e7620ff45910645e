#include "plugin/Weights.h"

#include "plugin/OnnxProto.h"

#include <fstream>

#include <sys/mman.h>

namespace dropforge::plugin {

static void finishWriting(std::ostream &file, const std::filesystem::path &path) {
  if (!file.flush())
    throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
}

Weights::Weights(const Graph &graph, const NodeList &readers) : graph(graph) {
  // Shape inference reads small tensors, and does not look for them outside the model.
  constexpr size_t largestInline = 1024, alignment = 64;
  for (size_t node : readers)
    for (size_t input : graph.nodes[node].inputs)
      if (graph.values[input].constant && graph.values[input].constant->size() > largestInline)
        offsets[input] = 0;
  for (auto &[value, offset] : offsets) {
    offset = (bytes + alignment - 1) / alignment * alignment;
    bytes = offset + graph.values[value].constant->size();
  }
}

std::string Weights::encode(size_t index) const {
  const Value &value = graph.values[index];
  auto offset = offsets.find(index);
  if (offset == offsets.end())
    return proto::encodeTensor(value.name, value.type, *value.constant);
  return proto::encodeExternalTensor(value.name, value.type, weightsFile, offset->second,
                                     value.constant->size());
}

cache::Digest Weights::hash() const {
  cache::Hasher hasher;
  for (const auto &[value, offset] : offsets)
    hasher.add(offset).add(*graph.values[value].constant);
  return hasher.finish();
}

void Weights::write(const std::filesystem::path &path) const {
  std::ofstream file(path, std::ios::binary);
  for (const auto &[value, offset] : offsets)
    file.seekp(std::streamoff(offset)) << *graph.values[value].constant;
  finishWriting(file, path);
}

Mapping::Mapping(const cache::Descriptor &file, size_t bytes) : bytes(bytes) {
  void *start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED)
    throw std::system_error(errno, std::generic_category(), "cannot map a file");
  data.reset(static_cast<char *>(start), [bytes](char *own) { munmap(own, bytes); });
}

KeptWeights::KeptWeights(const cache::Digest &digest, size_t bytes, const cache::Cache &cache,
                         const std::function<std::filesystem::path()> &getPath)
    : digest(digest), bytes(bytes), entry(cache.findAttachment(digest)) {
  if (entry || bytes == 0)
    return;
  auto file = cache::Descriptor::open(AT_FDCWD, getPath(), O_RDONLY);
  if (!file)
    cache::throwErrno();
  entry = cache.storeAttachment(digest, file);
  if (!entry)
    temporary = std::move(file);
}

Mapping KeptWeights::map() const {
  if (bytes == 0)
    return {};
  return {entry ? entry->getFile() : temporary, bytes};
}

void KeptWeights::write(const std::filesystem::path &path) const {
  Mapping mapping = map();
  std::ofstream file(path, std::ios::binary);
  finishWriting(file << std::string_view(mapping.data.get(), bytes), path);
}

} // namespace dropforge::plugin
