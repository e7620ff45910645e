// The enums of the ops in Pool.td.

#ifndef DROPFORGE_IR_OPS_POOLENUMS_TD
#define DROPFORGE_IR_OPS_POOLENUMS_TD

include "dropforge/IR/EnumBase.td"

def DF_PoolKind : DF_OpEnum<"PoolKind", "a way to combine a window",
    [["Max", "max"], ["Mean", "mean"], ["PaddedMean", "padded_mean"]]>;

#endif
