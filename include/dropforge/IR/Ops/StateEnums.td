// The enums of the ops in State.td.

#ifndef DROPFORGE_IR_OPS_STATEENUMS_TD
#define DROPFORGE_IR_OPS_STATEENUMS_TD

include "dropforge/IR/EnumBase.td"

def DF_Loss : DF_OpEnum<"Loss", "what training minimises",
    [["CrossEntropy", "cross_entropy"], ["Mse", "mse"], ["L1", "l1"], ["Bce", "bce"],
     ["Output", "output"]]>;

def DF_LossReduction : DF_OpEnum<"LossReduction", "how the losses of a batch's parts combine",
    [["Mean", "mean"], ["Sum", "sum"], ["Unknown", "unknown"]]>;

def DF_Optimizer : DF_OpEnum<"Optimizer", "how gradients change parameters",
    [["Sgd", "sgd"], ["Adam", "adam"], ["AdamW", "adamw"]]>;

def DF_VariableKind : DF_OpEnum<"VariableKind", "what changes a variable",
    [["Parameter", "parameter"], ["Statistic", "statistic"]]>;

#endif
