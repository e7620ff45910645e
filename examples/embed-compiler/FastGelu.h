// An example of a pass that is defined outside Dropforge.

#ifndef EMBED_COMPILER_FASTGELU_H
#define EMBED_COMPILER_FASTGELU_H

#include <mlir/Pass/Pass.h>

/// Replaces each GELU by `x * sigmoid(1.702 * x)`, which is within 0.021 of it.
std::unique_ptr<mlir::Pass> createFastGelu();

#endif
