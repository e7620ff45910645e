// The option `insert_dropout`, which puts dropout back into a file that was exported without it.
//
// The nodes are chosen on the ONNX graph, and each dropout is built when its node is imported. Only
// then is the output's type known. The ONNX graph stays as it is, so the file's opset does not
// matter, and an export has no trace of these dropouts.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_INSERTDROPOUT_H
#define DROPFORGE_LIB_ONNX_TRAINING_INSERTDROPOUT_H

#include "lib/Onnx/ImportState.h"

namespace dropforge {

class InsertedDropouts {
public:
  InsertedDropouts() = default;
  /// Chooses among the nodes of `graph` and of its subgraphs. Refuses a bad ratio, a glob that
  /// matches no node, and a node for which no one glob decides.
  InsertedDropouts(const onnx::GraphProto &graph, const RealsByName &ratios);

  /// Called once `node` is imported. If it is chosen, replaces its first output in `scope` with a
  /// dropout of that, unless it is a constant or is not a tensor of floats.
  void insertAfter(const onnx::NodeProto &node, llvm::StringMap<OnnxValue> &scope,
                   ImportState &state);

  /// Refuses a glob none of whose nodes could take a dropout in any import so far.
  void checkInserted() const;

private:
  struct Glob {
    std::string pattern;
    double ratio;
    /// Why there is no dropout yet, for an error. Empty once there is one.
    std::string obstacle;
  };
  struct Site {
    std::string node;
    /// The indices of the globs that match the node. The first decides the ratio.
    SmallVector<size_t> globs;
  };

  /// The globs that match `node`, the most specific first.
  SmallVector<size_t> findGlobs(StringRef node) const;

  std::vector<Glob> globs;
  /// The nodes by their first output, whose name outlasts a rewrite that replaces the node. Only
  /// nodes of different subgraphs can share one.
  llvm::StringMap<SmallVector<Site, 1>> sites;
};

} // namespace dropforge

#endif
