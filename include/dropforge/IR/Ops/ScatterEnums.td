// The enums of the ops in Scatter.td.

#ifndef DROPFORGE_IR_OPS_SCATTERENUMS_TD
#define DROPFORGE_IR_OPS_SCATTERENUMS_TD

include "dropforge/IR/EnumBase.td"

def DF_ScatterKind : DF_OpEnum<"ScatterKind", "what an update does to an element",
    [["Set", "set"], ["Add", "add"], ["Mul", "mul"], ["Min", "min"], ["Max", "max"]]>;

#endif
