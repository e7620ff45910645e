// Declaring the ops whose schemas the ONNX library lacks, most of which are ONNX Runtime's.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_CONTRIBSCHEMA_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_CONTRIBSCHEMA_H

#include "dropforge/IR/Support.h"

#include <onnx/defs/schema.h>

namespace dropforge {

class Node;

/// The schema of an op of `com.microsoft`. `inputs` and `outputs` have their names, separated by
/// spaces. A name ends in `?` if it is optional, and in `*` if it repeats. The schema admits any
/// element type but the narrow ones, so the converter checks those.
onnx::OpSchema declareContribOp(const char *name, StringRef inputs, StringRef outputs = "Y");
/// A `declareContribOp` that admits narrow types too.
onnx::OpSchema declareNarrowContribOp(const char *name, StringRef inputs);
/// A `declareContribOp` for the default domain. The schema serves each opset in which the ONNX
/// library has no op of that name.
onnx::OpSchema declareDefaultDomainOp(const char *name, StringRef inputs, StringRef outputs = "Y");

/// Adds the attributes that `readWindow` reads, and `kernel_shape`.
onnx::OpSchema withWindowAttributes(onnx::OpSchema schema, bool needsKernel = false);

/// Refuses a node that has the optional input at `position`, which the schema calls `name`.
void refuseInput(const Node &node, size_t position, StringRef name);
/// Refuses a node whose integer attribute `name` is not 0.
void refuseFlag(const Node &node, StringRef name);

} // namespace dropforge

#endif
