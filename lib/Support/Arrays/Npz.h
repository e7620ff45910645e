// Reads a .npz file, which is a zip archive of .npy files. Failures throw a `std::runtime_error`.

#ifndef DROPFORGE_LIB_SUPPORT_ARRAYS_NPZ_H
#define DROPFORGE_LIB_SUPPORT_ARRAYS_NPZ_H

#include "lib/Support/Files.h"

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

struct zip;

namespace dropforge {

class NpzArchive {
public:
  struct Member {
    std::string name;  ///< The array's name, without the suffix.
    size_t index;      ///< The position in the archive.
    size_t size;       ///< In bytes, once decompressed.
    uint32_t checksum; ///< CRC-32.
    /// Where the member's bytes start in the file, if they are stored plainly and can be mapped.
    std::optional<size_t> offset;
  };

  explicit NpzArchive(const std::string &path);

  const std::vector<Member> &getMembers() const { return members; }
  FILE *getFile() const { return file.get(); }

  /// Passes a member's bytes to `consume` piece by piece, and verifies their checksum.
  void stream(const Member &member, const std::function<void(std::string_view)> &consume) const;
  /// All of a member's bytes.
  std::string read(const Member &member) const;

private:
  void listMembers();

  File file;
  std::unique_ptr<zip, void (*)(zip *)> archive;
  std::vector<Member> members;
};

constexpr std::string_view npzMemberSuffix = ".npy";

} // namespace dropforge

#endif
