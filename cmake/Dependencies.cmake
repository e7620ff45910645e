# Everything that the project takes from the system or from Python's packages.

find_package(MLIR CONFIG REQUIRED HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "Dropforge needs MLIR 22, but found ${LLVM_VERSION_MAJOR} in ${MLIR_DIR}")
endif()
find_package(LLD CONFIG REQUIRED HINTS ${LLVM_DIR}/../lld)

find_package(Protobuf REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(Zip REQUIRED IMPORTED_TARGET libzip)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# Sets `variable` to the folder of an installed Python package.
function(find_python_package variable package)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} lacks '${package}': pip install -r requirements.txt")
  endif()
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()

find_python_package(nanobind_ROOT nanobind)
find_package(nanobind CONFIG REQUIRED)

# The runtime loads NVIDIA's libraries on demand, so the build needs only their headers.
if(DROPFORGE_CUDA)
  foreach(header cuda cudnn cublasLt)
    find_path(${header}_FOLDER ${header}.h HINTS $ENV{CUDA_HOME}/include /usr/local/cuda/include)
  endforeach()
  if(cuda_FOLDER AND cudnn_FOLDER AND cublasLt_FOLDER)
    file(STRINGS ${cuda_FOLDER}/cuda.h is_cuda_13 REGEX "define CUDA_VERSION 13")
  endif()
  if(is_cuda_13)
    add_library(DropforgeCudaHeaders INTERFACE)
    target_include_directories(DropforgeCudaHeaders SYSTEM INTERFACE
      ${cuda_FOLDER} ${cudnn_FOLDER} ${cublasLt_FOLDER})
  else()
    message(NOTICE "No headers of CUDA 13 and cuDNN: this build compiles for cuda, but cannot run that.")
  endif()
endif()
