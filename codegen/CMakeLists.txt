dropforge_precompile(DropforgeCodegenPrecompiled Dialects.h)

add_compiler_part(DropforgeCodegen
  GenerateKernels.cpp
  Module/Descriptor.cpp Builder/DimEmitter.cpp Builder/ExpandMath.cpp Builder/IndexMaps.cpp
  KernelInfo.cpp Module/Link.cpp Host/LowerHost.cpp Module/ObjectCode.cpp Module/Optimize.cpp
  OutlineKernels.cpp Pipeline.cpp Module/Program.cpp Host/Tasks.cpp
  Module/Header.cpp Host/HostCode.cpp Host/HostFunctions.cpp Module/WeightsObject.cpp
  Builder/Arithmetic.cpp Builder/ElementEmitter.cpp Builder/SmallFloats.cpp
  Builder/KernelBuilder.cpp Builder/Philox.cpp Builder/Random.cpp Schedules/Reductions.cpp
  Schedules/RowPasses.cpp Schedules/Normalization.cpp Schedules/Scatter.cpp Schedules/Sort.cpp Schedules/Elementwise.cpp
  Builder/Warps.cpp Schedules/Pooling.cpp
  CPU/Gemm/MatMulAndConv.cpp Machine.cpp CPU/Depthwise/DepthwiseConv.cpp CPU/Winograd/OutputTile.cpp
  CPU/Gemm/ImplicitIm2col.cpp CPU/Gemm/MicroKernel.cpp CPU/Gemm/BlockedGemm.cpp CPU/Winograd/Transforms.cpp
  CUDA/LowerGpuOps.cpp CUDA/Ptx.cpp
  PRECOMPILED DropforgeCodegenPrecompiled)

if(DROPFORGE_TRAINING)
  target_sources(DropforgeCodegen PRIVATE
    Schedules/Gradients/Pooling.cpp Schedules/Gradients/Normalization.cpp
    CPU/Depthwise/FilterGradient.cpp CPU/Gemm/FilterGradient.cpp)
endif()
