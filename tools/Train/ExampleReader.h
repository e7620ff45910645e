// One array of a .npz or safetensors file of any size, read an example at a time.

#ifndef DROPFORGE_TOOLS_TRAIN_EXAMPLEREADER_H
#define DROPFORGE_TOOLS_TRAIN_EXAMPLEREADER_H

#include "lib/Support/Arrays/Npy.h"
#include "lib/Support/Arrays/Npz.h"
#include "lib/Support/Arrays/Safetensors.h"
#include "tools/Train/Ranks.h"

namespace dropforge {

/// The array is memory-mapped, so a rank reads only the examples that it asks for. An array that is
/// compressed, column-major or big-endian is first unpacked to a temporary file.
class ExampleReader {
public:
  /// Collective, since the ranks share the work of verifying the checksum.
  ExampleReader(const NpzArchive &archive, const NpzArchive::Member &member, const Ranks &ranks);
  /// Collective, since the ranks share the work of computing a checksum.
  ExampleReader(const SafetensorsFile &file, const std::string &name, const Ranks &ranks);

  /// Makes `read` convert to `type`. Each rank checks a share of the values now, so that one which
  /// does not fit is found before training starts.
  void convertTo(DfElementType type, const Ranks &ranks);
  /// Appends one example's bytes to `batch`.
  void read(size_t example, std::vector<char> &batch);
  /// Unmaps the pages that have been read, so that they no longer count as this process's memory.
  void releasePages() const;

  size_t getSize() const { return shape.front(); }
  size_t getBytes() const { return bytes.size(); }

  std::string name, elementType;
  std::vector<int64_t> shape;
  uint32_t checksum = 0; ///< The CRC-32 of the array as its file has it.

private:
  /// Collective. The `readers`, which share one file, each compute the CRC of a slice of the array.
  uint32_t computeChecksum(const std::vector<size_t> &readers, const Ranks &ranks) const;
  void map(FILE *file, size_t offset, size_t bytes);

  std::shared_ptr<void> mapping;
  size_t mappedBytes = 0;
  std::string_view bytes;
  DfElementType storedType = DF_UINT8, givenType = DF_UINT8; ///< `convertTo` sets these.
};

} // namespace dropforge

#endif
