// What the importer takes from an op's schema: checks on a node, and the op's function body.

#ifndef DROPFORGE_LIB_ONNX_SCHEMA_H
#define DROPFORGE_LIB_ONNX_SCHEMA_H

#include "lib/Onnx/OnnxValue.h"

#include <onnx/onnx_pb.h>

namespace onnx {
class OpSchema;
} // namespace onnx

namespace dropforge {

/// Refuses a node whose attributes, or numbers of inputs and outputs, do not fit its `schema`.
void checkNode(const onnx::NodeProto &node, const onnx::OpSchema &schema);

/// Refuses an input of a narrow type (an 8-bit float, or a type of under 8 bits) where `schema`
/// does not allow one. The schema's other type constraints are not enforced, since real files break
/// many of them harmlessly. These are, since the dialect has no arithmetic on narrow types.
void checkNarrowInputs(const onnx::NodeProto &node, const onnx::OpSchema &schema,
                       ArrayRef<OnnxValue> inputs);

/// Returns the function by which `schema` defines its op at an `opset` of the op's domain. For some
/// ops it depends on the node's attributes and on the types of its `inputs`.
onnx::FunctionProto getFunctionBody(const onnx::NodeProto &node, const onnx::OpSchema &schema,
                                    ArrayRef<OnnxValue> inputs, int opset);

} // namespace dropforge

#endif
