// What a compilation's output depends on, apart from its model and its options.

#ifndef DROPFORGE_LIB_CACHE_ENVIRONMENT_H
#define DROPFORGE_LIB_CACHE_ENVIRONMENT_H

#include "lib/Cache/Digest.h"

#include <filesystem>

namespace dropforge::cache {

/// Identifies the compiler in `libraryFolder`, its linker and its LLVM, and loads none of them.
/// It goes by their build IDs, which unlike a file's times survive pip and a container's layers.
/// Nothing if the compiler is missing, or has no build ID.
std::optional<Digest> identifyCompiler(const std::filesystem::path &libraryFolder);

/// Identifies all that the compiler asks of this machine's CPU: its model, its instruction sets and
/// the sizes of its caches.
Digest identifyCpu();

} // namespace dropforge::cache

#endif
