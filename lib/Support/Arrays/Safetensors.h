// Reads and writes the safetensors format. Failures throw a `std::runtime_error` that names the
// file.

#ifndef DROPFORGE_LIB_SUPPORT_ARRAYS_SAFETENSORS_H
#define DROPFORGE_LIB_SUPPORT_ARRAYS_SAFETENSORS_H

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dropforge {

using Metadata = std::map<std::string, std::string>;

struct StoredTensor {
  std::string elementType; ///< NumPy's name.
  std::vector<int64_t> shape;
  std::string_view bytes; ///< Points into the file, and may be unaligned.
};

/// A memory-mapped safetensors file, whose header has been checked against its length.
class SafetensorsFile {
public:
  /// Maps the file at `path`. If a `copy` of its bytes is given, that is read instead and must
  /// outlive this object, and the path serves only for messages.
  explicit SafetensorsFile(std::string path, std::optional<std::string_view> copy = std::nullopt);

  const std::string &getPath() const { return path; }
  std::string_view getBytes() const { return bytes; }
  const Metadata &getMetadata() const { return metadata; }
  const std::map<std::string, StoredTensor> &getTensors() const { return tensors; }

private:
  std::string_view map();
  void parse(std::string_view contents);

  std::string path;
  std::shared_ptr<void> mapping;
  std::string_view bytes;
  Metadata metadata;
  std::map<std::string, StoredTensor> tensors;
};

struct TensorToStore {
  std::string name, elementType;
  std::vector<int64_t> shape;
  /// Called once, just before the tensor is written, so that a caller that must convert its
  /// tensors holds only one copy at a time.
  std::function<std::string_view()> getBytes;
};

/// Replaces the file at `path` atomically, and only once the new one is on the disk.
void writeSafetensors(const std::string &path, const std::vector<TensorToStore> &tensors,
                      const Metadata &metadata);

} // namespace dropforge

#endif
