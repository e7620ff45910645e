// Where symbols are bound and used, and which ops are therefore dead.

#ifndef DROPFORGE_IR_SYMBOLS_H
#define DROPFORGE_IR_SYMBOLS_H

#include "dropforge/IR/Ops.h"

#include <set>

namespace dropforge {

/// The late symbols that `op` binds for the ops after it, and those that it binds for its body.
Shape getSymbolsBoundAfter(Operation *op);
Shape getSymbolsBoundForBody(Operation *op);

/// All of both kinds, at any depth.
std::set<Dim> getSymbolsBoundWithin(Operation *root);
std::set<Dim> getSymbolsBoundWithin(Block &block);

/// Visits the symbols in the attributes and result types of `op`, but not those in its regions.
void forEachSymbol(Operation *op, function_ref<void(const Dim &)> visit);

bool dependsOnAny(ArrayRef<Dim> dims, const std::set<Dim> &symbols);

/// Erases the pure ops, the loops and the bindings whose results and symbols nothing uses.
void eraseDeadOps(Block &block);

} // namespace dropforge

#endif
