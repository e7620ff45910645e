// The rules that a kernel checks for each element that it computes.

#ifndef DROPFORGE_IR_ELEMENTCHECKS_H
#define DROPFORGE_IR_ELEMENTCHECKS_H

#include "dropforge/IR/Dialect.h"

namespace dropforge {

/// The message with which `op` can fail a run, if it can. `{}` stands for the integer at fault, and
/// `{f}` for a float. A kernel's checks are numbered in the order of its ops.
std::optional<std::string> getElementCheck(Operation *op);

} // namespace dropforge

#endif
