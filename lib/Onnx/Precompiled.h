// The importer's precompiled header: the compiler's, and ONNX's protobuf classes.

#include "lib/Precompiled.h"

#include <onnx/onnx_pb.h>
