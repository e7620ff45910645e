// How messages name an ONNX node, and show text and numbers that came from a model.

#ifndef DROPFORGE_IR_LOCATIONS_H
#define DROPFORGE_IR_LOCATIONS_H

#include "dropforge/IR/Support.h"
#include "mlir/IR/Location.h"

namespace dropforge {

/// The location of everything made from one ONNX node.
Location getNodeLocation(MLIRContext *context, StringRef name, StringRef opType);
/// The node's name, or nothing if the op did not come from one.
std::optional<StringRef> getNodeName(Location location);
/// The node's op, such as "Gemm", or nothing.
std::optional<StringRef> getNodeOpType(Location location);
/// Puts "node 'fc1' (Gemm): " or "model.mlir:3:8: " before a message, if the location is known.
std::string withLocation(Location location, const Twine &message);

/// A user's text, with control characters and invalid bytes escaped.
std::string printable(StringRef name);
/// `printable`, in quotes.
std::string quote(StringRef name);
/// A number to six significant digits, with no trailing zeros.
std::string formatNumber(double value);

} // namespace dropforge

#endif
