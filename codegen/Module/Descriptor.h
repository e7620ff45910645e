// The descriptor: the constant data from which the runtime learns everything about a module.
//
// It is a tree of the structs of abi.h, whose root is the module's one exported symbol:
//
//   DfDescriptor
//     DfEntryPoint...      its `plan` and `run` functions, and a DfTensorInfo for each tensor
//     DfLaunchInfo...      the kernel's name and ONNX nodes, and its element checks' messages
//     DfTrainingInfo       a DfVariableInfo for each variable, if the module trains
//     DfCpuVariant...      in a module for several CPUs, a DfDescriptor for each, with its
//     DfRepacks the weights' address, the symbols' names, the shape checks' messages, and any PTX
//
// Each struct and string is a private LLVM global, so the dynamic loader fills in the pointers, and
// the runtime has nothing to parse.

#ifndef DROPFORGE_CODEGEN_MODULE_DESCRIPTOR_H
#define DROPFORGE_CODEGEN_MODULE_DESCRIPTOR_H

#include "dropforge/Codegen/Machine.h"
#include "dropforge/Codegen/Program.h"
#include "llvm/IR/Module.h"

namespace dropforge {

/// Adds the `DfDescriptor`, and the `DfNote`, whose length and checksum are filled in after
/// linking. It also puts prefixes on each hidden symbol: the program's in an object file, and the
/// CPU's name in a module for several.
void addDescriptor(llvm::Module &module, const Program &program, const Target &target);

} // namespace dropforge

#endif
