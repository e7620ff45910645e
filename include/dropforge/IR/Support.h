// The LLVM and MLIR vocabulary that the whole compiler uses unqualified. The names are listed,
// because a `using namespace` here would hand all of MLIR to each program that includes a header.

#ifndef DROPFORGE_IR_SUPPORT_H
#define DROPFORGE_IR_SUPPORT_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/raw_ostream.h"

namespace dropforge {

namespace func = mlir::func;

using llvm::APFloat;
using llvm::APInt;
using llvm::ArrayRef;
using llvm::cast;
using llvm::DenseMap;
using llvm::DenseSet;
using llvm::dyn_cast;
using llvm::dyn_cast_if_present;
using llvm::dyn_cast_or_null;
using llvm::failed;
using llvm::failure;
using llvm::FailureOr;
using llvm::formatv;
using llvm::function_ref;
using llvm::isa;
using llvm::isa_and_nonnull;
using llvm::LogicalResult;
using llvm::MutableArrayRef;
using llvm::ParseResult;
using llvm::raw_ostream;
using llvm::SetVector;
using llvm::SmallString;
using llvm::SmallVector;
using llvm::SmallVectorImpl;
using llvm::StringLiteral;
using llvm::StringRef;
using llvm::succeeded;
using llvm::success;
using llvm::Twine;
using llvm::TypeSwitch;

// The structure of the IR.
using mlir::Block;
using mlir::BlockArgument;
using mlir::Location;
using mlir::MLIRContext;
using mlir::ModuleOp;
using mlir::Operation;
using mlir::OpFoldResult;
using mlir::OpOperand;
using mlir::OpResult;
using mlir::OwningOpRef;
using mlir::Region;
using mlir::SymbolTable;
using mlir::UnknownLoc;
using mlir::Value;
using mlir::ValueRange;
using mlir::WalkResult;

// Types.
using mlir::FloatType;
using mlir::FunctionType;
using mlir::getElementTypeOrSelf;
using mlir::IntegerType;
using mlir::MemRefType;
using mlir::RankedTensorType;
using mlir::ShapedType;
using mlir::Type;
using mlir::TypeRange;
using mlir::VectorType;

// Attributes.
using mlir::ArrayAttr;
using mlir::Attribute;
using mlir::DenseElementsAttr;
using mlir::DenseResourceElementsAttr;
using mlir::DictionaryAttr;
using mlir::ElementsAttr;
using mlir::NamedAttribute;
using mlir::NamedAttrList;
using mlir::StringAttr;

// Building and rewriting.
using mlir::Builder;
using mlir::ImplicitLocOpBuilder;
using mlir::IRRewriter;
using mlir::OpBuilder;
using mlir::PatternRewriter;
using mlir::RewriterBase;

// Diagnostics and syntax.
using mlir::AsmParser;
using mlir::AsmPrinter;
using mlir::Diagnostic;
using mlir::emitError;
using mlir::emitRemark;
using mlir::emitWarning;
using mlir::InFlightDiagnostic;

// Passes.
using mlir::DialectRegistry;
using mlir::OperationPass;
using mlir::OpPassManager;
using mlir::Pass;
using mlir::PassInstrumentation;
using mlir::PassWrapper;

} // namespace dropforge

#endif
