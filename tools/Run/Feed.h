// Arrays from files, as the tensors that a session takes.

#ifndef DROPFORGE_TOOLS_RUN_FEED_H
#define DROPFORGE_TOOLS_RUN_FEED_H

#include "dropforge/runtime.h"
#include "lib/Support/Arrays/ArrayFiles.h"

#include <span>

namespace dropforge {

/// The inputs of one run, or the values of a session's state.
class Feed {
public:
  /// Converts each array to the type that `module` has for its name, if that is safe. Otherwise the
  /// runtime will refuse it.
  Feed(const DfModule *module, NamedArrays given);
  Feed(const Feed &) = delete;

  std::span<const DfTensor> getTensors() const { return tensors; }

private:
  NamedArrays arrays;
  std::vector<DfTensor> tensors; ///< They point into `arrays`.
};

/// Reads the inputs in a list of files. One that has no name is matched by its position.
NamedArrays readInputs(const DfModule *module, std::span<const std::string> paths);

/// Adds `later` to `arrays`, in place of those with the same names.
void overrideArrays(NamedArrays &arrays, NamedArrays later);

/// A copy of the session's state.
NamedArrays readState(const DfSession *session);

} // namespace dropforge

#endif
