// The df dialect without its ops: attributes, types and interfaces. Each family of ops has a header
// in Ops/, so that a change to one rebuilds only the files that use it.

#ifndef DROPFORGE_IR_DIALECT_H
#define DROPFORGE_IR_DIALECT_H

#include "dropforge/IR/LeadingOp.h"
#include "dropforge/IR/Types.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/IR/TensorEncoding.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dropforge/IR/Dialect.h.inc"
#include "dropforge/IR/Enums.h.inc"
#include "dropforge/IR/Interfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dropforge/IR/Attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dropforge/IR/Types.h.inc"

namespace dropforge {

/// The op that decides the loops of a kernel with this body. Null if the kernel is elementwise.
LeadingOpInterface findLeadingOp(Block &body);

/// The fusion pattern that sums up what a leading op's schedule accepts.
FusionPattern getLeadingPattern(Operation *op);

} // namespace dropforge

#endif
