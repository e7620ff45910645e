add_library(DropforgeRuntime STATIC
  Arguments.cpp Caller.cpp CApi.cpp Device.cpp Executor.cpp Memory.cpp Module.cpp ModuleFile.cpp
  Profile.cpp Run.cpp Session.cpp ThreadPool.cpp)
target_link_libraries(DropforgeRuntime PUBLIC DropforgeHeaders Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(DropforgeRuntime PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  OUTPUT_NAME dropforge-runtime ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_library(Dropforge::Runtime ALIAS DropforgeRuntime)

if(DROPFORGE_TRAINING)
  # One archive is all that a program links.
  target_sources(DropforgeRuntime PRIVATE $<TARGET_OBJECTS:DropforgeSupport>
    Training/CApi.cpp Training/Files.cpp Training/Hyperparameters.cpp Training/State.cpp
    Training/Trainer.cpp)
endif()

target_compile_definitions(DropforgeRuntime PRIVATE DROPFORGE_CUDA=$<TARGET_EXISTS:DropforgeCudaHeaders>)
if(TARGET DropforgeCudaHeaders)
  target_sources(DropforgeRuntime PRIVATE
    CUDA/Convolutions.cpp CUDA/Dropout.cpp CUDA/Gpu.cpp CUDA/Libraries.cpp CUDA/Products.cpp
    CUDA/Recurrent.cpp CUDA/Softmax.cpp CUDA/Stream.cpp)
  target_link_libraries(DropforgeRuntime PRIVATE DropforgeCudaHeaders)
endif()
