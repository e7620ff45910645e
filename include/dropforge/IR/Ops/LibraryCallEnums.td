// The enums of the ops in LibraryCall.td.

#ifndef DROPFORGE_IR_OPS_LIBRARYCALLENUMS_TD
#define DROPFORGE_IR_OPS_LIBRARYCALLENUMS_TD

include "dropforge/IR/EnumBase.td"

def DF_Routine : DF_OpEnum<"Routine", "what a GPU's libraries compute",
    [["Conv", "cudnn_conv"], ["ConvTranspose", "cudnn_conv_transpose"],
     ["FilterGradient", "cudnn_filter_gradient"], ["Dropout", "cudnn_dropout"],
     ["DropoutGradient", "cudnn_dropout_gradient"], ["Rnn", "cudnn_rnn"],
     ["RnnGradient", "cudnn_rnn_gradient"], ["Attention", "cudnn_attention"],
     ["AttentionGradient", "cudnn_attention_gradient"], ["MatMul", "cublaslt_matmul"]]>;

#endif
