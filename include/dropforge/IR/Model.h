// The conventions that make a module a model: its mode, entry function and names.

#ifndef DROPFORGE_IR_MODEL_H
#define DROPFORGE_IR_MODEL_H

#include "dropforge/IR/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace dropforge {

constexpr StringLiteral mainName = "main";

constexpr StringLiteral modeAttrName = "df.mode";       ///< On the module.
constexpr StringLiteral nameAttrName = "df.name";       ///< On an argument or a result.
constexpr StringLiteral defaultAttrName = "df.default"; ///< On an optional argument.
constexpr StringLiteral fusionAttrName = "df.fusion";   ///< On an op.
constexpr StringLiteral slotsAttrName = "df.slots";     ///< On a planned function.

/// Buffers in the arena and weights in the module start on a cache line.
constexpr int64_t bufferAlignment = 64;

/// These emit an error if the module lacks the mode or the function.
FailureOr<Mode> getMode(ModuleOp module);
FailureOr<func::FuncOp> getMain(ModuleOp module);

/// The symbols of a function's arguments, in order of appearance.
SmallVector<Dim> getSymbols(func::FuncOp function);

/// The names of what the module's ops need from a session.
std::vector<std::string> listResources(Operation *root, Mode mode);

/// The location of everything made from one ONNX node.
Location getNodeLocation(MLIRContext *context, StringRef name, StringRef opType);
/// The node's name, or nothing if the op did not come from one.
std::optional<StringRef> getNodeName(Location location);
/// Puts "node 'fc1' (Gemm): " or "model.mlir:3:8: " before a message, if the location is known.
std::string withLocation(Location location, const Twine &message);
/// A user's text with its control characters escaped, and the same in quotes.
std::string printable(StringRef text);
std::string quote(StringRef name);
/// To six significant digits, with no trailing zeros.
std::string formatNumber(double value);

} // namespace dropforge

#endif
