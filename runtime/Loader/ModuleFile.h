// Opens a module's file, and checks its ELF note and checksum before any of its code can run.

#ifndef DROPFORGE_RUNTIME_LOADER_MODULEFILE_H
#define DROPFORGE_RUNTIME_LOADER_MODULEFILE_H

#include "dropforge/abi.h"

#include <cstdio>
#include <memory>
#include <span>
#include <string>

namespace dropforge::runtime {

class ModuleFile {
public:
  /// Fails unless the file is a whole module, in a known format, that this CPU can run.
  explicit ModuleFile(const char *path);
  /// Copies the bytes to an anonymous file, since `dlopen` needs one, and checks that.
  explicit ModuleFile(std::span<const char> bytes);

  /// A name for `dlopen` that refers to the file that was checked, even if its path has since been
  /// replaced.
  std::string getLoaderName() const;
  const DfNote &getNote() const { return note; }

private:
  void read(uint64_t offset, void *data, size_t size) const;
  void check();
  /// Fails if the file is truncated, or its checksum does not match.
  void checkContents(const void *headers, size_t headerBytes, uint64_t noteEnd) const;

  std::unique_ptr<FILE, int (*)(FILE *)> file;
  uint64_t length = 0;
  uint64_t identity = 0; ///< A hash of the file's device, inode and checksum.
  DfNote note = {};
};

} // namespace dropforge::runtime

#endif
