// The conventions that make a module a model: its mode, entry function and names.

#ifndef DROPFORGE_IR_CONVENTIONS_H
#define DROPFORGE_IR_CONVENTIONS_H

#include "dropforge/IR/Buffers.h"
#include "dropforge/IR/Dialect.h"
#include "dropforge/IR/Locations.h"

namespace dropforge {

/// The function that computes the model's outputs.
constexpr StringLiteral mainName = "main";
/// The function that computes the model in training mode, in a module that has a `df.training`.
constexpr StringLiteral forwardName = "forward";

constexpr StringLiteral modeAttrName = "df.mode";       ///< On the module.
constexpr StringLiteral targetAttrName = "df.target";   ///< On the module.
constexpr StringLiteral nameAttrName = "df.name";       ///< On an argument or a result.
constexpr StringLiteral defaultAttrName = "df.default"; ///< On an optional argument.
constexpr StringLiteral writesAttrName = "df.writes";   ///< On a result that is state.
constexpr StringLiteral fusionAttrName = "df.fusion";   ///< On an op.
constexpr StringLiteral slotsAttrName = "df.slots";     ///< On a planned function.
/// On a function that computes the model for inputs which `@main` does not serve, and on the bodies
/// of its loops. A run tries `@main` and then each such variant, until one passes its shape checks.
constexpr StringLiteral variantAttrName = "df.variant";
/// On a constant that may yet become a parameter, while the importer chooses those.
constexpr StringLiteral tracedAttrName = "df.traced";

/// A low-rank adapter's nodes are named as in "encoder.query.lora/MatMul".
constexpr StringLiteral adapterNodeMark = ".lora";

/// Buffers in the arena and weights in the module start on a cache line.
constexpr int64_t bufferAlignment = 64;

/// Emits an error if the module records no mode.
FailureOr<Mode> getMode(ModuleOp module);
/// Emits an error if the module has no `@main`.
FailureOr<func::FuncOp> getMain(ModuleOp module);

/// Whether `op` is a variant of `@main`, or is part of one.
bool isInVariant(Operation *op);

/// The functions that the runtime calls, with `@main` first.
SmallVector<func::FuncOp> getEntryPoints(ModuleOp module);
/// The symbols of the entry points' arguments, in order of appearance, and then all data-dependent
/// ones.
SmallVector<Dim> getSymbols(ModuleOp module);

/// The buffer of state that a function's result replaces, or null if the result goes to the caller.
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

} // namespace dropforge

#endif
