// The conventions that make a module a model: its mode, entry function and names.

#ifndef DROPFORGE_IR_MODEL_H
#define DROPFORGE_IR_MODEL_H

#include "dropforge/IR/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace dropforge {

/// The function that computes the model's outputs.
constexpr StringLiteral mainName = "main";
/// The model in training mode, in a module that has a `df.training`.
constexpr StringLiteral forwardName = "forward";

constexpr StringLiteral modeAttrName = "df.mode";       ///< On the module.
constexpr StringLiteral nameAttrName = "df.name";       ///< On an argument or a result.
constexpr StringLiteral defaultAttrName = "df.default"; ///< On an optional argument.
constexpr StringLiteral writesAttrName = "df.writes";   ///< On a result that is state.
constexpr StringLiteral fusionAttrName = "df.fusion";   ///< On an op.
constexpr StringLiteral slotsAttrName = "df.slots";     ///< On a planned function.
/// On a constant that may yet become a parameter, while the importer chooses those.
constexpr StringLiteral tracedAttrName = "df.traced";

/// Buffers in the arena and weights in the module start on a cache line.
constexpr int64_t bufferAlignment = 64;

/// These emit an error if the module lacks the mode or the function.
FailureOr<Mode> getMode(ModuleOp module);
FailureOr<func::FuncOp> getMain(ModuleOp module);

/// The functions that the runtime calls, with `@main` first.
SmallVector<func::FuncOp> getEntryPoints(ModuleOp module);
/// The symbols of their arguments, in order of appearance, and then all late ones.
SmallVector<Dim> getSymbols(ModuleOp module);
/// The function that a `df.outlined_scan` or a `df.outlined_while` calls. Null for any other op.
func::FuncOp getStep(Operation *op);

/// Null in a module that does not train.
TrainingOp findTraining(ModuleOp module);
/// The function of that name, if the module trains and has one.
func::FuncOp findTrainingFunction(ModuleOp module, StringRef name);
SmallVector<VariableOp> getParameters(ModuleOp module);
/// The loss as users spell it.
inline StringRef getOptionName(Loss loss) {
  return loss == Loss::CrossEntropy ? "cross-entropy" : stringifyLoss(loss);
}
/// The state that a function's result replaces, or null if the result goes to the caller.
inline StateAttr getWrittenState(func::FuncOp function, unsigned result) {
  return function.getResultAttrOfType<StateAttr>(result, writesAttrName);
}

/// A result of a function, which is either named or written to the state.
struct Result {
  static Result named(Value value, StringRef name);
  static Result written(Value value, StateAttr state);

  StateAttr getState() const { return dyn_cast<StateAttr>(attribute.getValue()); }
  StringRef getName() const { return cast<StringAttr>(attribute.getValue()); }

  Value value;
  NamedAttribute attribute;
};
SmallVector<Result> getResults(func::FuncOp function);
/// Ends the body of `function` with `results`, in place of any others, and updates its type.
void setResults(func::FuncOp function, ArrayRef<Result> results);

/// The names of what the module's ops need from a session.
std::vector<std::string> listResources(Operation *root, Mode mode);

/// The location of everything made from one ONNX node.
Location getNodeLocation(MLIRContext *context, StringRef name, StringRef opType);
/// The node's name, or nothing if the op did not come from one.
std::optional<StringRef> getNodeName(Location location);
/// The node's op, such as "Gemm", or nothing.
std::optional<StringRef> getNodeOpType(Location location);
/// Puts "node 'fc1' (Gemm): " or "model.mlir:3:8: " before a message, if the location is known.
std::string withLocation(Location location, const Twine &message);
/// A user's text in a form that is safe to show, and the same in quotes.
std::string printable(StringRef name);
std::string quote(StringRef name);
/// To six significant digits, with no trailing zeros.
std::string formatNumber(double value);

} // namespace dropforge

#endif
