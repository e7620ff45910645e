// Lets one process make an entry while the others that want it wait.

#ifndef DROPFORGE_LIB_CACHE_CLAIM_H
#define DROPFORGE_LIB_CACHE_CLAIM_H

#include "lib/Cache/Descriptor.h"

#include <memory>
#include <thread>

namespace dropforge::cache {

/// The right to write an entry. It is a locked file, which becomes the entry by a rename, or else
/// is removed. The kernel unlocks it if its process is killed. A thread keeps touching it, so that
/// others can also tell when the process is suspended, or the file system has no locks.
///
/// No result depends on a claim. If two processes hold the same one, both compile.
class Claim {
public:
  /// Creates the file `name` in `folder`, which must outlive the claim. Returns null if another
  /// claim has that name, and throws a `std::system_error` if the file cannot be created.
  static std::unique_ptr<Claim> tryTake(const Descriptor &folder, const std::string &name);
  /// Waits until the claim `name` ends or is abandoned. Returns whether it had to wait.
  static bool await(const Descriptor &folder, const std::string &name);
  /// Removes the file of a claim whose process is gone.
  static void removeIfAbandoned(const Descriptor &folder, const std::string &name);

  Claim(const Claim &) = delete;
  Claim &operator=(const Claim &) = delete;
  ~Claim();

  const Descriptor &getFile() const { return file; }
  /// Renames the file, unless another process has taken over the claim.
  void publish(const std::string &entryName) const;

private:
  Claim(const Descriptor &folder, std::string name) : folder(folder), name(std::move(name)) {}

  const Descriptor &folder;
  std::string name;
  Descriptor file;
  std::shared_ptr<void> lock;
  std::jthread heartbeat;
};

} // namespace dropforge::cache

#endif
