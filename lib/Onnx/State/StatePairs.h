// Reads the option `state`: which output of the file becomes which input of the next run.

#ifndef DROPFORGE_LIB_ONNX_STATE_STATEPAIRS_H
#define DROPFORGE_LIB_ONNX_STATE_STATEPAIRS_H

#include "lib/Onnx/File/Signature.h"

namespace dropforge {

struct StatePair {
  /// A position in `Signature::inputs`.
  size_t input;
  std::string output;
};

/// Expands the patterns of the option, and returns the pairs in the order of their inputs. Refuses
/// a name that the model lacks, or that is paired twice.
std::vector<StatePair> findStatePairs(const onnx::GraphProto &graph, const Signature &signature,
                                      const NamesByName &option);

} // namespace dropforge

#endif
