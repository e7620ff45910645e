# The programs and libraries that the tests need.

# lit finds FileCheck and LLVM's other tools through this link.
file(CREATE_LINK ${LLVM_TOOLS_BINARY_DIR} ${CMAKE_CURRENT_BINARY_DIR}/llvm-tools SYMBOLIC)

function(add_c_test name)
  add_executable(${name}-test runtime/${name}.c)
  target_link_libraries(${name}-test PRIVATE Dropforge::RuntimeStatic)
  set_target_properties(${name}-test PROPERTIES
    C_STANDARD 99 LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

add_c_test(borrow-threads)
add_c_test(c-api)
add_c_test(c-binding)
add_c_test(c-serve)
add_c_test(c-state)
target_link_options(c-state-test PRIVATE LINKER:--wrap=_Znwm,--wrap=aligned_alloc)
add_c_test(count-threads)
add_c_test(unknown-routine)
if(DROPFORGE_TRAINING)
  add_c_test(c-trainer)
  target_link_options(c-trainer-test PRIVATE LINKER:--wrap=_Znwm,--wrap=aligned_alloc)
endif()

if(TARGET DropforgeMpiHeaders)
  find_library(OPEN_MPI_LIBRARY mpi HINTS ${OPEN_MPI_FOLDER}/../lib)
  add_executable(own-mpi distributed/own-mpi.c)
  target_link_libraries(own-mpi PRIVATE Dropforge::Runtime DropforgeMpiHeaders ${OPEN_MPI_LIBRARY})
  # A test builds shared-mpi.c with GCC. The target only tells clang-tidy how to parse it.
  add_library(SharedMpi OBJECT EXCLUDE_FROM_ALL distributed/shared-mpi.c)
  target_link_libraries(SharedMpi PRIVATE Dropforge::Runtime DropforgeMpiHeaders)
  set_target_properties(own-mpi PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()

if(DROPFORGE_PLUGIN)
  add_executable(plugin-host plugin/host.c)
  target_link_libraries(plugin-host PRIVATE
    DropforgeOnnxRuntimeHeaders Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(plugin-host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()

add_executable(compiler-api-test Compiler/api.cpp)
target_link_libraries(compiler-api-test PRIVATE Dropforge::Compiler)
set_target_properties(compiler-api-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(node-support-test Compiler/node-support.cpp)
target_link_libraries(node-support-test PRIVATE Dropforge::Compiler)
set_target_properties(node-support-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(cache-test Cache/cache.cpp)
target_link_libraries(cache-test PRIVATE DropforgeCache DropforgeSupport)
target_compile_definitions(cache-test PRIVATE
  DROPFORGE_COMPILER_FILE="$<TARGET_SONAME_FILE_NAME:DropforgeCompiler>")
set_target_properties(cache-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(write-onnx-test training/write-onnx.cpp)
target_link_libraries(write-onnx-test PRIVATE DropforgeArrays)
set_target_properties(write-onnx-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(fuzz EXCLUDE_FROM_ALL
  fuzz/fuzz.cpp ../runtime/Loader/Compatibility.cpp ../runtime/Loader/ModuleFile.cpp)
target_link_libraries(fuzz PRIVATE Dropforge::Compiler DropforgeArrays)
# libFuzzer would put the C++ library before the sanitizer's, which must be loaded first.
target_link_options(fuzz PRIVATE -fsanitize=fuzzer -nostdlib++)
target_link_libraries(fuzz PRIVATE stdc++)

# The tests build the examples against an installed copy. The target only tells clang-tidy how to parse them.
add_custom_command(OUTPUT classifier.h DEPENDS dropforge-compile
  COMMAND dropforge-compile ${PROJECT_SOURCE_DIR}/examples/embed-runtime/model.onnxtxt
    --emit=object -o classifier.o)
add_custom_target(ExampleHeader DEPENDS classifier.h)
file(GLOB examples ${PROJECT_SOURCE_DIR}/examples/embed-*/*.c*)
add_library(Examples OBJECT EXCLUDE_FROM_ALL ${examples} full/run-raw.c)
target_link_libraries(Examples PRIVATE Dropforge::Compiler)
target_include_directories(Examples PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(Examples PRIVATE MODULE="model.so")

# The simulated GPU. It is never installed, and no file of it is named like a real library.
if(TARGET DropforgeCudaHeaders)
  find_library(CUDNN_LIBRARY libcudnn.so.9 HINTS ${cudnn_FOLDER}/../lib64 ${cudnn_FOLDER}/../lib)
endif()
if(TARGET DropforgeCudaHeaders AND CUDNN_LIBRARY)
  set(stand_in Convolutions CublasLt Cudnn Driver Graphs Recurrent StandIn Streams)
  list(TRANSFORM stand_in REPLACE .+ cuda/stand_in/\\0.cpp)
  add_library(stand-in MODULE ${stand_in})
  target_link_libraries(stand-in PRIVATE DropforgeHeaders DropforgeCudaHeaders ${CMAKE_DL_LIBS})
  set(interpreter Collectives Floats Integers Memory Parser Races Scheduler)
  list(TRANSFORM interpreter REPLACE .+ cuda/stand_in/ptx/\\0.cpp)
  target_sources(stand-in PRIVATE ${interpreter})
  if(TARGET DropforgeNcclHeaders)
    target_sources(stand-in PRIVATE cuda/stand_in/Nccl.cpp)
    target_link_libraries(stand-in PRIVATE DropforgeNcclHeaders)
  endif()
  target_sources(stand-in PRIVATE cuda/stand_in/Backend.cpp cuda/stand_in/OperationGraph.cpp)
  add_library(kernel-loader MODULE cuda/stand_in/KernelLoader.c)
  target_link_options(kernel-loader PRIVATE LINKER:-soname,libcuda.so.1)
  add_dependencies(stand-in kernel-loader)
  target_compile_definitions(stand-in PRIVATE STAND_IN_CUDNN="${CUDNN_LIBRARY}"
    STAND_IN_KERNEL_LOADER="$<TARGET_FILE:kernel-loader>")
  target_compile_options(stand-in PRIVATE -frounding-math)
  set_target_properties(stand-in PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden)
endif()

# The runtime for scripts/gpu-bundle, which must load on another machine.
add_library(dropforge-check SHARED EXCLUDE_FROM_ALL)
target_link_libraries(dropforge-check PRIVATE DropforgeRuntimeObjects DropforgeSupport)
target_link_options(dropforge-check PRIVATE
  -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)
if(TARGET DropforgeCudnn)
  add_cudnn_library(dropforge-check-cudnn ${CMAKE_CURRENT_BINARY_DIR}/gpu-check EXCLUDE_FROM_ALL)
  target_link_options(dropforge-check-cudnn PRIVATE -static-libstdc++ -static-libgcc)
  add_dependencies(dropforge-check dropforge-check-cudnn)
endif()
