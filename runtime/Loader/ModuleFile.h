// A module's file, checked before any of its code can run.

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
  explicit ModuleFile(std::span<const char> bytes);

  /// A name for `dlopen` that stands for this very file, whatever its path now holds.
  std::string getLoaderName() const;
  const DfNote &getNote() const { return note; }

private:
  void read(uint64_t offset, void *data, size_t size) const;
  void check();
  void checkContents(const void *headers, size_t headerBytes, uint64_t noteEnd) const;

  std::unique_ptr<FILE, int (*)(FILE *)> file;
  uint64_t length = 0, identity = 0;
  DfNote note = {};
};

} // namespace dropforge::runtime

#endif
