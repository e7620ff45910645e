// Where data-dependent symbols are bound and used, and the dead code elimination that respects
// them.

#ifndef DROPFORGE_IR_SYMBOLS_H
#define DROPFORGE_IR_SYMBOLS_H

#include "dropforge/IR/Conventions.h"

#include <set>

namespace dropforge {

/// The data-dependent symbols that `op` binds for the ops after it.
Shape getSymbolsBoundAfter(Operation *op);
/// The data-dependent symbols that a loop binds for its body.
Shape getSymbolsBoundForBody(Operation *op);

/// All the symbols that ops bind, at any depth.
std::set<Dim> getSymbolsBoundWithin(Operation *root);
std::set<Dim> getSymbolsBoundWithin(Block &block);

/// Visits the symbols in the attributes and result types of `op`, but not those in its regions.
void forEachSymbol(Operation *op, function_ref<void(const Dim &)> visit);

/// Whether any of `dims` mentions any of `symbols`.
bool dependsOnAny(ArrayRef<Dim> dims, const std::set<Dim> &symbols);

/// Erases the pure ops, the loops and the bindings whose results and symbols nothing uses.
void eraseDeadOps(Block &block);

} // namespace dropforge

#endif
