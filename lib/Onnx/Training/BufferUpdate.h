// Buffers that a model's forward pass updates in training, such as a spectral norm's vectors.
//
// ONNX has no assignment, so the export of a PyTorch module writes one as
// `Where(false, next, buffer)`, with the key `dropforge.update` in the node's metadata. In training
// the node gives `next`, which becomes the initializer's value after the backward pass. In
// evaluation, and to other tools, it gives the buffer.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_BUFFERUPDATE_H
#define DROPFORGE_LIB_ONNX_TRAINING_BUFFERUPDATE_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// Converts a node for which `findUpdatedBuffer` gives a name.
Outputs convertBufferUpdate(Node &node);

} // namespace dropforge

#endif
