add_compiler_part(DropforgePasses
  AnnotateFusion.cpp CallLibraries.cpp ConstantFolder.cpp Decompose.cpp EliminateDropout.cpp
  FoldBatchNorm.cpp FoldConstants.cpp Fuse.cpp FusionGroups.cpp Lifetimes.cpp OutlineLoops.cpp
  PackOperands.cpp Pipeline.cpp PlanMemory.cpp Prepack.cpp PropagateLayout.cpp RecognizeLayers.cpp
  Rematerialize.cpp SplitSums.cpp StackRecurrent.cpp Unfuse.cpp VerifyPlan.cpp WidenHalves.cpp
  Winograd.cpp
  PRECOMPILED DropforgePrecompiled)

if(DROPFORGE_TRAINING)
  target_sources(DropforgePasses PRIVATE
    Training/AddLoss.cpp Training/AddOptimizer.cpp Training/Backpropagation.cpp
    Training/BatchUse.cpp Training/CheckGradients.cpp Training/ChooseStateLayout.cpp
    Training/CombiningRules.cpp Training/Differentiate.cpp Training/ElementwiseRules.cpp
    Training/LayerRules.cpp Training/LoopRules.cpp Training/MovementRules.cpp Training/OwnLoss.cpp
    Training/Participation.cpp Training/RnnRule.cpp)
endif()
