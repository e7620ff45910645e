// Where a model's external data may be. A model must not be able to read other files of the user's.

#ifndef DROPFORGE_LIB_SUPPORT_DATAFILES_H
#define DROPFORGE_LIB_SUPPORT_DATAFILES_H

#include <algorithm>
#include <filesystem>

namespace dropforge {

/// Whether a tensor's location, in normal form, names a file below the model's folder.
inline bool isDataLocation(const std::filesystem::path &relative) {
  return !relative.empty() && relative.is_relative() && *relative.begin() != "..";
}

/// Whether `path` is one of the blobs to which a repository's snapshots in Hugging Face's cache
/// link: the repository's own, or those that all of the cache's repositories share.
inline bool isBlobOf(const std::filesystem::path &repository, const std::filesystem::path &path) {
  return path.parent_path() == repository / "blobs" ||
         (repository.filename().string().starts_with("models--") &&
          path.parent_path().parent_path() == repository.parent_path() / "blobs");
}

/// Whether a model in the folder `home` may read `path`. Both are canonical, so symbolic links may
/// lead only to within that folder. The exception is Hugging Face's cache, in which each file of a
/// snapshot is a link to a blob.
inline bool mayReadData(const std::filesystem::path &home, const std::filesystem::path &path) {
  for (std::filesystem::path above = home; above.has_relative_path(); above = above.parent_path())
    if (above.filename() == "snapshots" && isBlobOf(above.parent_path(), path))
      return true;
  return std::ranges::mismatch(home, path).in1 == home.end();
}

} // namespace dropforge

#endif
