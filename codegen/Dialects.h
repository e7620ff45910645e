// The MLIR dialects in which kernels and host code are written. This is the folder's precompiled
// header.

#ifndef DROPFORGE_CODEGEN_DIALECTS_H
#define DROPFORGE_CODEGEN_DIALECTS_H

#include "dropforge/IR/Conventions.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/TypeSwitch.h"

namespace dropforge {

using Values = SmallVector<Value>;

} // namespace dropforge

namespace dropforge {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
namespace math = mlir::math;
namespace memref = mlir::memref;
namespace scf = mlir::scf;
namespace vector = mlir::vector;

} // namespace dropforge

#endif
