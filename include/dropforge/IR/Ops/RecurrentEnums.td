// The enums of the ops in Recurrent.td.

#ifndef DROPFORGE_IR_OPS_RECURRENTENUMS_TD
#define DROPFORGE_IR_OPS_RECURRENTENUMS_TD

include "dropforge/IR/EnumBase.td"

def DF_Cell : DF_OpEnum<"Cell", "a recurrent cell",
    [["Tanh", "tanh"], ["Lstm", "lstm"], ["Gru", "gru"]]>;

#endif
