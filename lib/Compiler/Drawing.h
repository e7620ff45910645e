// Draws the fused graph for Graphviz, which is the output of `Emit::Dot`.

#ifndef DROPFORGE_LIB_COMPILER_DRAWING_H
#define DROPFORGE_LIB_COMPILER_DRAWING_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// Writes each function of a fused module for Graphviz, with a box around the ops of each kernel.
void drawGraph(ModuleOp module, raw_ostream &os);

} // namespace dropforge

#endif
