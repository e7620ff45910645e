add_compiler_library(DropforgePasses
  AnnotateFusion.cpp ConstantFolder.cpp EliminateDropout.cpp FoldBatchNorm.cpp FoldConstants.cpp
  Fuse.cpp FusionGroups.cpp Lifetimes.cpp PackOperands.cpp Pipeline.cpp PlanMemory.cpp Prepack.cpp
  PropagateLayout.cpp RecognizeLayers.cpp Unfuse.cpp VerifyPlan.cpp
  PRECOMPILED DropforgePrecompiled LINKS DropforgeIR)
