// Class labels, as ONNX's losses and the built-in cross-entropy read them.

#ifndef DROPFORGE_IR_LABELS_H
#define DROPFORGE_IR_LABELS_H

#include "dropforge/IR/GraphBuilder.h"

namespace dropforge {

/// `i64` labels, each of which is checked at run time to be one of the `classes`, or `ignored`.
class Labels {
public:
  Labels(GraphBuilder &graph, Value labels, const Dim &classes, std::optional<int64_t> ignored);

  /// Each label's element of `scores`, whose last axis has the classes, or 0 if it is ignored.
  Value pick(Value scores) const;
  /// Whether each label is not ignored.
  Value getCounted() const { return counted; }
  /// Each label, or -1 if it is ignored.
  Value getIndices() const { return indices; }

private:
  GraphBuilder &graph;
  Value counted, indices;
};

} // namespace dropforge

#endif
