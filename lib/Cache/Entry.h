// The format of a cache's entry. It is one file, so that a rename publishes all of it:
//
//   payload | record | footer
//
// The payload is what the compiler wrote. It comes first because the loader ignores what follows a
// module, and so can map an entry in place.

#ifndef DROPFORGE_LIB_CACHE_ENTRY_H
#define DROPFORGE_LIB_CACHE_ENTRY_H

#include "lib/Cache/Descriptor.h"
#include "lib/Cache/Digest.h"

#include <iosfwd>

namespace dropforge::cache {

/// An open entry. It stays readable even if it is evicted or replaced.
class Entry {
public:
  /// Nothing unless `file` ends as an entry for `key` does.
  static std::optional<Entry> read(Descriptor file, const Digest &key);
  /// Writes an entry to the empty `file`. If `payload` is not open, the entry has only its record.
  static void write(const Descriptor &file, const Digest &key, std::string_view record,
                    const Descriptor &payload);
  /// How many bytes `write` writes.
  static uint64_t measure(std::string_view record, const Descriptor &payload);

  /// Reads all of the entry, to find any damage.
  bool isIntact() const;
  /// The payload starts at this file's first byte.
  const Descriptor &getFile() const { return file; }
  const std::string &getRecord() const { return record; }
  /// A path for `df_module_load`. It is valid in this process, while this object lives. Some file
  /// systems cannot keep code mapped, and for those the first call copies the payload to memory.
  std::string getLoadPath();
  /// Writes the payload alone to a file. After a failure, `errno` says why.
  bool copyPayload(const std::string &path) const;
  /// Writes the payload alone to a stream, whose state then shows any failure.
  void writePayload(std::ostream &stream) const;

private:
  Entry(Descriptor file, uint64_t payloadBytes, std::string record)
      : file(std::move(file)), payloadBytes(payloadBytes), record(std::move(record)) {}

  Descriptor file, copyInMemory;
  uint64_t payloadBytes;
  std::string record;
};

} // namespace dropforge::cache

#endif
