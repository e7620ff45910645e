dropforge_precompile(DropforgeCodegenPrecompiled Dialects.h)

add_compiler_library(DropforgeCodegen
  Common/Descriptor.cpp Common/DimEmitter.cpp Common/ExpandMath.cpp Common/IndexMaps.cpp
  Common/Kernels.cpp Common/Link.cpp Common/LowerHost.cpp Common/ObjectCode.cpp
  Common/OutlineKernels.cpp Common/Pipeline.cpp Common/Program.cpp Common/WeightsObject.cpp
  CPU/Arithmetic.cpp CPU/Contractions.cpp CPU/ElementEmitter.cpp CPU/GenerateKernels.cpp
  CPU/HalfFloats.cpp CPU/KernelBuilder.cpp CPU/Machine.cpp CPU/Patches.cpp CPU/Philox.cpp
  CPU/Random.cpp CPU/Reductions.cpp CPU/Row.cpp CPU/Rows.cpp CPU/Sweep.cpp CPU/TiledProduct.cpp
  CPU/Windows.cpp
  PRECOMPILED DropforgeCodegenPrecompiled LINKS DropforgeIR ${CMAKE_DL_LIBS})

if(DROPFORGE_TRAINING)
  target_sources(DropforgeCodegen PRIVATE
    CPU/Gradients/DepthwiseGradient.cpp CPU/Gradients/FilterGradient.cpp
    CPU/Gradients/PoolGradients.cpp CPU/Gradients/RowGradients.cpp CPU/Gradients/Scatter.cpp)
endif()
