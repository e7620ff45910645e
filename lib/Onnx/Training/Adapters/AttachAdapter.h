// Builds the nodes of an adapter: y += scale * dropout(x) A^T B^T.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_ATTACHADAPTER_H
#define DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_ATTACHADAPTER_H

#include "lib/Onnx/Training/Adapters/ChooseAdapters.h"

namespace dropforge {

/// Makes each of the adapter's products compute with its parameters, which must be constants of the
/// model already. A `dropout` of 0 adds no node.
void attachAdapter(GraphEditor &editor, const Adapter &adapter, double dropout);

} // namespace dropforge

#endif
