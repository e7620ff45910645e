# Defines the target `DropforgeOnnxLibrary`: ONNX's C++ library.
#
# Distributions carry versions that are too old, so unless a recent one is installed it is built
# from the sources that the pinned Python package ships.

find_package(ONNX 1.21 CONFIG QUIET)
if(ONNX_FOUND)
  add_library(DropforgeOnnxLibrary INTERFACE)
  target_link_libraries(DropforgeOnnxLibrary INTERFACE ONNX::onnx ONNX::onnx_proto)
  return()
endif()

find_python_package(onnx_package onnx)
set(onnx_root ${PROJECT_BINARY_DIR}/onnx-library)

# A copy keeps the rest of site-packages off the include path.
file(COPY ${onnx_package} DESTINATION ${onnx_root} FILES_MATCHING
  PATTERN *.h PATTERN *.cc PATTERN *.proto
  PATTERN backend EXCLUDE PATTERN test EXCLUDE
  PATTERN cpp2py_export.cc EXCLUDE)
file(GLOB_RECURSE onnx_sources ${onnx_root}/onnx/*.cc)

foreach(schema onnx-ml onnx-data onnx-operators-ml)
  add_custom_command(
    OUTPUT ${onnx_root}/onnx/${schema}.pb.cc ${onnx_root}/onnx/${schema}.pb.h
    COMMAND protobuf::protoc --cpp_out=lite:. onnx/${schema}.proto
    WORKING_DIRECTORY ${onnx_root})
  list(APPEND onnx_sources ${onnx_root}/onnx/${schema}.pb.cc)
endforeach()

add_library(DropforgeOnnxLibrary STATIC ${onnx_sources})
target_include_directories(DropforgeOnnxLibrary SYSTEM PUBLIC ${onnx_root})
target_compile_definitions(DropforgeOnnxLibrary
  PUBLIC ONNX_ML=1 ONNX_NAMESPACE=onnx ONNX_USE_LITE_PROTO=1
  PRIVATE __ONNX_NO_DOC_STRINGS)
target_compile_options(DropforgeOnnxLibrary PRIVATE -O1 -w)
target_link_libraries(DropforgeOnnxLibrary PUBLIC protobuf::libprotobuf-lite)
