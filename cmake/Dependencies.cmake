# Everything that the project takes from the system or from Python's packages.

# require(VARIABLE packages...): if the variable is false, adds the Debian packages that would
# provide it to `missing_packages`.
macro(require found)
  if(NOT ${found})
    list(APPEND missing_packages ${ARGN})
  endif()
endmacro()

find_package(Threads REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
require(XXHASH_INCLUDE_DIR libxxhash-dev)
find_path(JSON_INCLUDE_DIR nlohmann/json.hpp)
require(JSON_INCLUDE_DIR nlohmann-json3-dev)

if(NOT DROPFORGE_RUNTIME_ONLY)
  # LLVM's own package files fail on a part that is missing, so the parts are looked for first.
  set(LLVM_ROOT /usr/lib/llvm-22 CACHE PATH "Where LLVM, MLIR and LLD 22 are installed.")
  foreach(part llvm/LLVM:llvm-22-dev mlir/MLIR:libmlir-22-dev lld/LLD:liblld-22-dev)
    string(REGEX MATCH "(.*/(.*)):(.*)" _ ${part})
    find_file(${CMAKE_MATCH_2}_CONFIG lib/cmake/${CMAKE_MATCH_1}Config.cmake
      PATHS ${LLVM_ROOT} NO_DEFAULT_PATH)
    require(${CMAKE_MATCH_2}_CONFIG ${CMAKE_MATCH_3})
  endforeach()
  find_program(MLIR_TABLEGEN mlir-tblgen PATHS ${LLVM_ROOT}/bin NO_DEFAULT_PATH)
  require(MLIR_TABLEGEN mlir-22-tools)
  find_library(ZSTD_LIBRARY zstd)
  require(ZSTD_LIBRARY libzstd-dev)
  find_package(Protobuf QUIET)
  require(Protobuf_LITE_LIBRARY libprotobuf-dev)
  require(Protobuf_PROTOC_EXECUTABLE protobuf-compiler)
endif()
# The runtime's wheel has dropforge-run and the Python package.
if(NOT DROPFORGE_RUNTIME_ONLY OR DROPFORGE_WHEEL)
  find_package(ZLIB QUIET)
  require(ZLIB_FOUND zlib1g-dev)
  find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
  require(PROTOZERO_INCLUDE_DIR libprotozero-dev)
  find_package(CLI11 CONFIG QUIET)
  require(CLI11_FOUND libcli11-dev)
  find_path(ZIP_INCLUDE_DIR zip.h)
  find_library(ZIP_LIBRARY zip)
  require(ZIP_LIBRARY libzip-dev)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
  require(Python_FOUND python3-dev)
endif()

if(missing_packages)
  if(NOT DROPFORGE_RUNTIME_ONLY AND NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    list(APPEND missing_packages clang-22 lld-22)
  endif()
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "Building Dropforge needs system packages that are missing. On Debian 12:\n"
    "  sudo apt-get install ${missing_packages}\n"
    "Elsewhere, install their equivalents, and set LLVM_ROOT to where LLVM 22 is.")
endif()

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

if(NOT DROPFORGE_RUNTIME_ONLY)
  find_package(MLIR CONFIG REQUIRED PATHS ${LLVM_ROOT}/lib/cmake/mlir NO_DEFAULT_PATH)
  if(NOT LLVM_VERSION_MAJOR EQUAL 22)
    message(FATAL_ERROR "Dropforge needs MLIR 22, but found ${LLVM_VERSION_MAJOR} in ${MLIR_DIR}")
  endif()
  find_library(LLD_ELF_LIBRARY lldELF PATHS ${LLVM_LIBRARY_DIRS} NO_DEFAULT_PATH REQUIRED)
  find_library(LLD_COMMON_LIBRARY lldCommon PATHS ${LLVM_LIBRARY_DIRS} NO_DEFAULT_PATH REQUIRED)
endif()

# add_headers(TARGET folders...): a target that only adds system include folders.
function(add_headers target)
  add_library(${target} INTERFACE)
  target_include_directories(${target} SYSTEM INTERFACE ${ARGN})
endfunction()

# The runtime loads NVIDIA's libraries on demand, so the build needs only their headers.
if(DROPFORGE_CUDA)
  foreach(header cuda cudnn cublasLt)
    find_path(${header}_FOLDER ${header}.h HINTS $ENV{CUDA_HOME}/include /usr/local/cuda/include)
  endforeach()
  if(cuda_FOLDER AND cudnn_FOLDER AND cublasLt_FOLDER)
    file(STRINGS ${cuda_FOLDER}/cuda.h is_cuda_13 REGEX "define CUDA_VERSION 13")
  endif()
  if(is_cuda_13)
    add_headers(DropforgeCudaHeaders ${cuda_FOLDER} ${cudnn_FOLDER} ${cublasLt_FOLDER})
  else()
    message(NOTICE "No headers of CUDA 13 and cuDNN: this build compiles for cuda, but cannot run that.")
  endif()
endif()

# NVIDIA's package nvidia-cudnn-frontend puts its headers in site-packages/include.
if(TARGET DropforgeCudaHeaders)
  if(Python_EXECUTABLE)
    execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
      OUTPUT_VARIABLE import_path)
  endif()
  find_path(cudnn_frontend_FOLDER cudnn_frontend.h HINTS ${import_path} PATH_SUFFIXES include)
  if(cudnn_frontend_FOLDER)
    add_headers(DropforgeFrontendHeaders ${cudnn_frontend_FOLDER})
  else()
    message(NOTICE "No headers of cudnn-frontend: this build cannot run convolutions or cuDNN's "
      "attention on a GPU. Set cudnn_frontend_FOLDER to the folder of cudnn_frontend.h.")
  endif()
endif()

# NCCL and Open MPI are also loaded on demand, and only trainers use them.
if(DROPFORGE_TRAINING AND TARGET DropforgeCudaHeaders)
  find_path(nccl_FOLDER nccl.h HINTS ${cuda_FOLDER})
  if(nccl_FOLDER)
    add_headers(DropforgeNcclHeaders ${nccl_FOLDER})
  else()
    message(NOTICE "No header of NCCL: this build trains on one GPU only.")
  endif()
endif()
if(DROPFORGE_TRAINING AND DROPFORGE_MPI)
  find_path(OPEN_MPI_FOLDER mpi.h HINTS $ENV{MPI_HOME}/include
    PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/openmpi/include
      /usr/include/openmpi-${CMAKE_SYSTEM_PROCESSOR})
  if(OPEN_MPI_FOLDER)
    file(STRINGS ${OPEN_MPI_FOLDER}/mpi.h is_open_mpi REGEX "define OPEN_MPI 1")
  endif()
  if(is_open_mpi)
    add_headers(DropforgeMpiHeaders ${OPEN_MPI_FOLDER})
  else()
    message(NOTICE "No headers of Open MPI: this build trains in one process only.")
  endif()
endif()
