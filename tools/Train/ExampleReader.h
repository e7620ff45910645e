// One array of a .npz file of any size, read an example at a time.

#ifndef DROPFORGE_TOOLS_TRAIN_EXAMPLEREADER_H
#define DROPFORGE_TOOLS_TRAIN_EXAMPLEREADER_H

#include "lib/Support/Arrays/Npy.h"
#include "lib/Support/Arrays/Npz.h"
#include "tools/Train/Ranks.h"

namespace dropforge {

/// The array is memory-mapped, so a rank reads only the examples that it asks for. An array that is
/// compressed, column-major or big-endian is first unpacked to a temporary file.
class ExampleReader {
public:
  /// Collective, since the ranks share the work of verifying the checksum.
  ExampleReader(const NpzArchive &archive, const NpzArchive::Member &member, const Ranks &ranks);

  /// Makes `read` convert to `type`. Each rank checks a share of the values now, so that one which
  /// does not fit is found before training starts.
  void convertTo(DfElementType type, const Ranks &ranks);
  /// Gathers the `examples` into a tensor, which is valid until the next call.
  DfTensor read(std::span<const size_t> examples);

  std::string name, elementType;
  std::vector<int64_t> shape;

private:
  /// Collective. The `readers`, which share one file, each compute the CRC of a slice of the array.
  uint32_t computeChecksum(const std::vector<size_t> &readers, const Ranks &ranks) const;
  void map(FILE *file, size_t offset, size_t bytes);
  /// Unmaps the pages that have been read, so that they no longer count as this process's memory.
  void releasePages() const;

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
