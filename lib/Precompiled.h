// What nearly every file of the compiler includes. Parsing it once keeps rebuilds to seconds.

#include "dropforge/IR/Model.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/TypeSwitch.h"
