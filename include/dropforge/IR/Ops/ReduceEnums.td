// The enums of the ops in Reduce.td.

#ifndef DROPFORGE_IR_OPS_REDUCEENUMS_TD
#define DROPFORGE_IR_OPS_REDUCEENUMS_TD

include "dropforge/IR/EnumBase.td"

def DF_ReduceKind : DF_OpEnum<"ReduceKind", "a way to combine many elements",
    [["Sum", "sum"], ["Mean", "mean"], ["Product", "product"], ["Min", "min"], ["Max", "max"]]>;

#endif
