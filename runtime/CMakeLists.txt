add_library(DropforgeRuntimeObjects OBJECT
  CApi.cpp Device.cpp Memory.cpp Tensor.cpp
  CPU/Cores.cpp CPU/CpuDevice.cpp CPU/GuardPages.cpp CPU/Stack.cpp CPU/Team.cpp
  CPU/ThreadPool.cpp CPU/WeightForecast.cpp
  Execution/Arguments.cpp Execution/EntryPoint.cpp Execution/HostServices.cpp Execution/Lane.cpp
  Execution/ModuleInstance.cpp Execution/OutputBuffers.cpp Execution/Profile.cpp
  Execution/RunQueue.cpp Execution/Session.cpp Execution/Staging.cpp Execution/StateStore.cpp
  Loader/Compatibility.cpp Loader/CpuVariants.cpp Loader/Migration.cpp Loader/Module.cpp
  Loader/ModuleFile.cpp Loader/TrainingRecipe.cpp)
target_link_libraries(DropforgeRuntimeObjects PRIVATE DropforgeHeaders)
set_target_properties(DropforgeRuntimeObjects PROPERTIES CXX_VISIBILITY_PRESET hidden)

if(DROPFORGE_TRAINING)
  target_sources(DropforgeRuntimeObjects PRIVATE
    Distributed/CommunicatorApi.cpp Distributed/Communicator.cpp Distributed/Launcher.cpp
    Training/DataParallel.cpp Training/ExportOnnx.cpp Training/GradientAllReduce.cpp
    Training/FrozenWeights.cpp Training/Hyperparameters.cpp Training/LoadCheckpoint.cpp
    Training/ParameterGroups.cpp Training/SaveAdapter.cpp Training/SaveCheckpoint.cpp
    Training/LossScaler.cpp Training/Trainer.cpp Training/TrainerApi.cpp
    Training/UpdateFactors.cpp Training/VariableStore.cpp Training/WeightLayout.cpp)
  if(TARGET DropforgeMpiHeaders)
    target_sources(DropforgeRuntimeObjects PRIVATE Distributed/Mpi.cpp)
    target_link_libraries(DropforgeRuntimeObjects PRIVATE DropforgeMpiHeaders)
  else()
    target_sources(DropforgeRuntimeObjects PRIVATE Distributed/NoMpi.cpp)
  endif()
  if(TARGET DropforgeNcclHeaders)
    target_sources(DropforgeRuntimeObjects PRIVATE CUDA/Nccl.cpp)
    target_link_libraries(DropforgeRuntimeObjects PRIVATE DropforgeNcclHeaders)
  endif()
endif()

target_compile_definitions(DropforgeRuntimeObjects PRIVATE
  DROPFORGE_CUDA=$<TARGET_EXISTS:DropforgeCudaHeaders>
  DROPFORGE_NCCL=$<TARGET_EXISTS:DropforgeNcclHeaders>)
if(TARGET DropforgeCudaHeaders)
  target_sources(DropforgeRuntimeObjects PRIVATE
    CUDA/Attention.cpp CUDA/ConvEpilogue.cpp CUDA/CudnnGraphs.cpp
    CUDA/Convolution.cpp CUDA/Dropout.cpp CUDA/DropoutStates.cpp CUDA/GpuDevice.cpp
    CUDA/Libraries.cpp CUDA/LibraryCalls.cpp CUDA/MatMul.cpp CUDA/Recurrent.cpp
    CUDA/SharedLibrary.cpp CUDA/Softmax.cpp CUDA/Stream.cpp)
  target_sources(DropforgeRuntimeObjects PRIVATE
    CUDA/Context.cpp CUDA/GraphCache.cpp CUDA/Interop.cpp CUDA/LoadedModule.cpp CUDA/PinnedRing.cpp
    CUDA/MemoryApi.cpp CUDA/StridedCopy.cpp)
  target_link_libraries(DropforgeRuntimeObjects PRIVATE DropforgeCudaHeaders)
  set_property(SOURCE CUDA/CudnnGraphs.cpp PROPERTY
    COMPILE_DEFINITIONS DROPFORGE_LIBDIR="${CMAKE_INSTALL_LIBDIR}")
else()
  target_sources(DropforgeRuntimeObjects PRIVATE CUDA/NoMemoryApi.cpp)
endif()
if(TARGET DropforgeFrontendHeaders)
  add_subdirectory(CUDA/Frontend)
endif()

set(objects $<TARGET_OBJECTS:DropforgeRuntimeObjects> $<TARGET_OBJECTS:DropforgeSupport>)

add_library(DropforgeRuntime SHARED ${objects})
publish_library(DropforgeRuntime Runtime dropforge-runtime exports.map)
set_target_properties(DropforgeRuntime PROPERTIES SOVERSION 1)
# A linked model calls libm, so its program needs that too.
target_link_libraries(DropforgeRuntime PRIVATE Threads::Threads ${CMAKE_DL_LIBS} INTERFACE m)

add_library(DropforgeRuntimeStatic STATIC ${objects})
publish_library(DropforgeRuntimeStatic RuntimeStatic dropforge-runtime)
target_link_libraries(DropforgeRuntimeStatic INTERFACE stdc++ m pthread ${CMAKE_DL_LIBS})
