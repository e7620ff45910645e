// The rules that make valid IR a model, which the importer keeps by construction.

#ifndef DROPFORGE_LIB_COMPILER_VERIFYMODEL_H
#define DROPFORGE_LIB_COMPILER_VERIFYMODEL_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

LogicalResult verifyModel(ModuleOp module);

} // namespace dropforge

#endif
