dropforge_precompile(DropforgeCodegenPrecompiled Dialects.h)

add_compiler_part(DropforgeCodegen
  GenerateKernels.cpp
  Common/Descriptor.cpp Common/DimEmitter.cpp Common/ExpandMath.cpp Common/IndexMaps.cpp
  Common/Kernels.cpp Common/Link.cpp Common/LowerHost.cpp Common/ObjectCode.cpp Common/Optimize.cpp
  Common/OutlineKernels.cpp Common/Pipeline.cpp Common/Program.cpp Common/Tasks.cpp
  Common/Header.cpp Common/HostCode.cpp Common/HostFunctions.cpp Common/WeightsObject.cpp
  Kernels/Arithmetic.cpp Kernels/ElementEmitter.cpp Kernels/SmallFloats.cpp
  Kernels/KernelBuilder.cpp Kernels/Philox.cpp Kernels/Random.cpp Kernels/Reductions.cpp
  Kernels/Row.cpp Kernels/Rows.cpp Kernels/Scatter.cpp Kernels/Sort.cpp Kernels/Sweep.cpp
  Kernels/Warps.cpp Kernels/Windows.cpp
  CPU/Contractions.cpp CPU/Machine.cpp CPU/NarrowGroups.cpp CPU/OutputTile.cpp
  CPU/Patches.cpp CPU/RegisterTile.cpp CPU/TiledProduct.cpp CPU/TileTransforms.cpp
  CUDA/LowerGpuOps.cpp CUDA/Ptx.cpp
  PRECOMPILED DropforgeCodegenPrecompiled)

if(DROPFORGE_TRAINING)
  target_sources(DropforgeCodegen PRIVATE
    Kernels/Gradients/PoolGradients.cpp Kernels/Gradients/RowGradients.cpp
    CPU/DepthwiseGradient.cpp CPU/FilterGradient.cpp)
endif()
