// The enums of the ops in Random.td.

#ifndef DROPFORGE_IR_OPS_RANDOMENUMS_TD
#define DROPFORGE_IR_OPS_RANDOMENUMS_TD

include "dropforge/IR/EnumBase.td"

def DF_DropoutMode : DF_OpEnum<"DropoutMode", "when a dropout is active",
    [["Training", "training"], ["Always", "always"]]>;

#endif
