// The whole df dialect.

include "dropforge/IR/ControlOps.td"
include "dropforge/IR/GradientOps.td"
include "dropforge/IR/LayerOps.td"
include "dropforge/IR/PrimitiveOps.td"
include "dropforge/IR/ProgramOps.td"
include "dropforge/IR/RandomOps.td"
include "dropforge/IR/StateOps.td"
