add_compiler_part(DropforgePasses
  Fusion/AnnotateFusion.cpp CUDA/CallLibraries.cpp Simplify/ConstantFolder.cpp Simplify/Decompose.cpp Simplify/EliminateDropout.cpp
  Simplify/FoldBatchNorm.cpp Simplify/FoldConstants.cpp Fusion/Fuse.cpp Fusion/FusionGroups.cpp Memory/Lifetimes.cpp Memory/OutlineLoops.cpp
  CPU/PackOperands.cpp Pipeline.cpp Memory/PlanMemory.cpp CPU/Prepack.cpp Simplify/PropagateLayout.cpp Simplify/RecognizeLayers.cpp
  Fusion/DuplicateCentering.cpp Simplify/SplitSums.cpp CUDA/StackRecurrent.cpp Fusion/Unfuse.cpp Memory/VerifyPlan.cpp Simplify/WidenHalves.cpp
  CPU/Winograd.cpp
  PRECOMPILED DropforgePrecompiled)

if(DROPFORGE_TRAINING)
  target_sources(DropforgePasses PRIVATE
    Training/AddLoss.cpp Training/AddOptimizer.cpp Training/Gradients/Backpropagation.cpp
    Training/BatchUse.cpp Training/CheckGradients.cpp Training/ChooseStateLayout.cpp
    Training/Gradients/ReductionRules.cpp Training/Differentiate.cpp Training/Gradients/ElementwiseRules.cpp
    Training/Gradients/LayerRules.cpp Training/Gradients/LoopRules.cpp Training/Gradients/MovementRules.cpp Training/OwnLoss.cpp
    Training/Participation.cpp Training/Gradients/RnnRule.cpp)
endif()
