// What nearly every file of the compiler includes. Parsing it once keeps rebuilds to seconds. It
// has no op, so that a change to an op's definition does not rebuild it.

#include "dropforge/IR/Conventions.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/TypeSwitch.h"

#include <map>
#include <set>
