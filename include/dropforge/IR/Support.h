// The LLVM and MLIR vocabulary that the whole compiler uses unqualified.

#ifndef DROPFORGE_IR_SUPPORT_H
#define DROPFORGE_IR_SUPPORT_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/raw_ostream.h"

namespace dropforge {

using namespace mlir;
using llvm::formatv;

} // namespace dropforge

#endif
