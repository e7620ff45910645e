// What the stages agree on about kernels.

#ifndef DROPFORGE_CODEGEN_KERNELINFO_H
#define DROPFORGE_CODEGEN_KERNELINFO_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// With an entry point's name, these name its two functions.
constexpr StringLiteral planPrefix = "plan.", runPrefix = "run.";
constexpr StringLiteral weightsSymbol = "dropforge_weights";
/// What a symbol is called in the object file of the model with that `prefix`, if there is one.
inline std::string qualify(StringRef prefix, StringRef name) {
  return (prefix.empty() ? name : prefix + "." + name).str();
}
/// After the prefix, this names an object file's `DfLinkedModule`.
constexpr StringLiteral linkedModuleSuffix = "_module";

/// On a generated kernel: how many tasks a launch has.
constexpr StringLiteral tasksAttrName = "df.tasks";
/// And what `countWork` gave for it.
constexpr StringLiteral workAttrName = "df.work";

/// For a profile: the bytes that a kernel reads and writes, how many sums of products it takes, and
/// the terms of each. The product of the last two might overflow a `Dim`.
Shape countWork(Block &body);

/// The `df.launch`es and `df.library_call`s, in the order that numbers them.
SmallVector<Operation *> getLaunches(ModuleOp module);

} // namespace dropforge

#endif
