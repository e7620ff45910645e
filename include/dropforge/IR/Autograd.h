// The attributes of a module that is compiled for another framework's autograd. The importer puts
// them on the module, and `--df-differentiate-inputs` acts on them.

#ifndef DROPFORGE_IR_AUTOGRAD_H
#define DROPFORGE_IR_AUTOGRAD_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// Which pass to compile: "forward" or "backward".
constexpr StringLiteral directionAttrName = "df.direction";
/// The positions of the arguments of `@main` whose gradients the backward pass returns.
constexpr StringLiteral gradientsOfAttrName = "df.gradients_of";
/// The positions of the results of `@main` whose gradients the backward pass takes.
constexpr StringLiteral gradientsFromAttrName = "df.gradients_from";

} // namespace dropforge

#endif
