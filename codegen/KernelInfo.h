// The names and attributes by which the passes of this folder hand kernels on to each other.

#ifndef DROPFORGE_CODEGEN_KERNELINFO_H
#define DROPFORGE_CODEGEN_KERNELINFO_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// The prefixes that make an entry point's name into those of its two host functions.
constexpr StringLiteral planPrefix = "plan.", runPrefix = "run.";
/// The linker symbol at the start of a module's weights.
constexpr StringLiteral weightsSymbol = "dropforge_weights";
/// The linker symbol for `name`. `prefix` is `Program::symbol`, which is empty for a shared object.
inline std::string qualify(StringRef prefix, StringRef name) {
  return (prefix.empty() ? name : prefix + "." + name).str();
}
/// An object file's `DfLinkedModule` is named `Program::symbol` followed by this.
constexpr StringLiteral linkedModuleSuffix = "_module";

/// The attribute of a generated kernel that says how many tasks a launch has.
constexpr StringLiteral tasksAttrName = "df.tasks";
/// The attribute of a GPU's generated kernel that says how many threads each task's block has.
constexpr StringLiteral blockThreadsAttrName = "df.block_threads";
/// The attribute of a generated kernel that holds the result of `countWork`.
constexpr StringLiteral workAttrName = "df.work";

/// A kernel's work, for the profile, as three sizes: the bytes that it reads and writes, its number
/// of dot products, and their length. The last two are kept apart, since their product could
/// overflow a `Dim`.
Shape countWork(Block &body);

/// The `df.launch`es and library calls, in the order of their numbers in the descriptor.
SmallVector<Operation *> getLaunches(ModuleOp module);

} // namespace dropforge

#endif
