// A file's own names for its symbolic sizes, which ONNX Runtime's API reports to programs.

#ifndef DROPFORGE_LIB_ONNX_FILE_DECLAREDSHAPES_H
#define DROPFORGE_LIB_ONNX_FILE_DECLAREDSHAPES_H

#include "onnx/onnx_pb.h"

#include <string>

namespace dropforge {

/// The symbolic shapes that `graph` declares for its inputs and outputs, as a JSON object by their
/// names, or "" if there are none. A size is a number, a name or null.
std::string writeDeclaredShapes(const onnx::GraphProto &graph);

} // namespace dropforge

#endif
