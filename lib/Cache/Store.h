// A folder of entries under keys, which is private to its user and bounded in size.

#ifndef DROPFORGE_LIB_CACHE_STORE_H
#define DROPFORGE_LIB_CACHE_STORE_H

#include "lib/Cache/Claim.h"
#include "lib/Cache/Entry.h"
#include "lib/Cache/Settings.h"

namespace dropforge::cache {

/// Any number of threads and processes may use a folder at once. A failure throws a
/// `std::runtime_error`, whose message leaves out the folder.
class Store {
public:
  /// Creates the folder if it is missing. Fails if another user could write to it.
  explicit Store(const Settings &settings);

  /// Nothing if the entry is missing or damaged, or another user could have written it.
  std::optional<Entry> find(const Digest &key) const;

  /// The right to write the entry, or null if another process or thread has it.
  std::unique_ptr<Claim> tryClaim(const Digest &key) const;
  /// Waits while another process or thread has that right. Returns whether it had to wait.
  bool awaitClaim(const Digest &key) const;
  /// Writes the entry, and evicts the least recently used ones that no longer fit.
  void put(const Claim &claim, const Digest &key, std::string_view record,
           const Descriptor &payload) const;

private:
  /// Evicts entries until they take at most `bytes`, and removes what killed processes have left.
  void trimTo(uint64_t bytes) const;

  Descriptor folder;
  uint64_t maxBytes;
};

} // namespace dropforge::cache

#endif
