// All that a pass from outside the project needs to read a model: its conventions and every op. The
// compiler's own files include only the families that they use, so that they rebuild less often.

#ifndef DROPFORGE_IR_MODEL_H
#define DROPFORGE_IR_MODEL_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Ops.h"
#include "dropforge/IR/Target.h"

#endif
