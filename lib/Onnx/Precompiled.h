// The compiler's precompiled header, with the ONNX library's messages added.

#include "lib/Precompiled.h"

#include <onnx/onnx_pb.h>
