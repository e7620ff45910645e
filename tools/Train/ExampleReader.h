// One array of a .npz file of any size, read an example at a time.

#ifndef DROPFORGE_TOOLS_TRAIN_EXAMPLEREADER_H
#define DROPFORGE_TOOLS_TRAIN_EXAMPLEREADER_H

#include "lib/Support/Arrays/Npy.h"
#include "lib/Support/Arrays/Npz.h"
#include "tools/Train/Ranks.h"

namespace dropforge {

/// It is mapped, so a rank reads only the rows that it asks for. One that is compressed, or
/// otherwise not plain rows, is first unpacked to a temporary file.
class Rows {
public:
  /// Collective, since each rank checks a part of the bytes.
  Rows(const NpzArchive &archive, const NpzArchive::Member &member, const Ranks &ranks);

  /// Gives the rows in that type from now on. The ranks find a value that does not fit at once.
  void convertTo(DfElementType type, const Ranks &ranks);
  /// It lives until the next call.
  DfTensor read(std::span<const size_t> examples);

  std::string name, elementType;
  std::vector<int64_t> shape;

private:
  /// Collective. The `readers` of one file each take a slice of it.
  uint32_t findChecksum(const std::vector<size_t> &readers, const Ranks &ranks) const;
  void map(FILE *file, size_t offset, size_t bytes);
  /// Gives back the pages that have been read.
  void release() const;

  std::shared_ptr<void> mapping;
  size_t mappedBytes = 0;
  std::string_view bytes;
  std::optional<DfElementType> converted;
  std::vector<char> batch;
  std::vector<int64_t> batchShape;
  size_t rowsRead = 0;
};

} // namespace dropforge

#endif
