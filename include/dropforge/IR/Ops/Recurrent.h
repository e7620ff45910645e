// The op for a whole RNN, GRU or LSTM layer.

#ifndef DROPFORGE_IR_OPS_RECURRENT_H
#define DROPFORGE_IR_OPS_RECURRENT_H

#include "dropforge/IR/Dialect.h"
#include "dropforge/IR/Ops/RecurrentEnums.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Recurrent.h.inc"

#endif
