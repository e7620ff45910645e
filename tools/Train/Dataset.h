// Batches of examples from a .npz file of any size.

#ifndef DROPFORGE_TOOLS_TRAIN_DATASET_H
#define DROPFORGE_TOOLS_TRAIN_DATASET_H

#include "dropforge/runtime.h"
#include "lib/Support/NpyFormat.h"
#include "lib/Support/NpzArchive.h"

#include <span>

namespace dropforge {

/// The arrays are mapped, and only a batch is ever copied. One that is compressed, or otherwise not
/// plain rows of the right type, is first unpacked to a temporary file.
class Dataset {
public:
  /// Fails unless the arrays are what a step of `module` takes, with examples on their first axes.
  Dataset(const std::string &path, const DfModule *module);

  const std::string &getPath() const { return path; }
  size_t getSize() const { return size; }
  /// It lives until the next call.
  std::span<const DfTensor> readBatch(std::span<const size_t> examples);
  /// How many of the examples' class labels are not ignored.
  size_t countLabels(std::span<const size_t> examples) const;

private:
  struct Array {
    std::string name, elementType;
    std::vector<int64_t> shape;
    size_t rowBytes;
    std::shared_ptr<void> mapping = nullptr;
    size_t mappedBytes = 0;
    const char *rows = nullptr;
    std::vector<char> batch = {};
    size_t rowsRead = 0;
  };

  static Array map(const NpzArchive &archive, const NpzArchive::Member &member);
  static void mapRows(Array &array, FILE *file, size_t offset);
  static void convert(Array &array, DfElementType to);
  void checkAgainst(const DfModule *module) const;

  std::string path;
  std::vector<Array> arrays;
  std::vector<DfTensor> tensors;
  size_t size = 0;
};

/// The order of one epoch's examples. It is the same on every machine.
std::vector<size_t> orderExamples(size_t count, std::optional<uint64_t> seed, uint64_t epoch);

} // namespace dropforge

#endif
