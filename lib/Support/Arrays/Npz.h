// The members of a .npz file. Failures throw a `std::runtime_error`.

#ifndef DROPFORGE_LIB_SUPPORT_ARRAYS_NPZ_H
#define DROPFORGE_LIB_SUPPORT_ARRAYS_NPZ_H

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

struct zip;

namespace dropforge {

/// Runs `action`, and puts `subject` before the message of a failure.
auto about(const std::string &subject, auto action) {
  try {
    return action();
  } catch (const std::runtime_error &error) {
    throw std::runtime_error(subject + ": " + error.what());
  }
}

using File = std::unique_ptr<FILE, int (*)(FILE *)>;
File openFile(const std::string &path);

class NpzArchive {
public:
  struct Member {
    std::string name; ///< Of the array.
    size_t index, size;
    uint32_t checksum; ///< CRC-32.
    /// Where its bytes lie in the file, unless they are compressed.
    std::optional<size_t> offset;
  };

  explicit NpzArchive(const std::string &path);

  const std::vector<Member> &getMembers() const { return members; }
  FILE *getFile() const { return file.get(); }

  /// Gives a member's bytes piece by piece, and checks their sum.
  void stream(const Member &member, const std::function<void(std::string_view)> &consume) const;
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
