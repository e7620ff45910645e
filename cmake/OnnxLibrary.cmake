# Defines the target `DropforgeOnnxLibrary`: the parts of ONNX's C++ library that the importer uses,
# which are the protobuf messages, the op schemas and the parser of the text format.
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
  PATTERN backend EXCLUDE PATTERN test EXCLUDE)

# The sources include the headers of all three schemas, but use only the messages of onnx-ml.
add_custom_command(
  OUTPUT ${onnx_root}/onnx/onnx-ml.pb.cc ${onnx_root}/onnx/onnx-ml.pb.h
    ${onnx_root}/onnx/onnx-data.pb.h ${onnx_root}/onnx/onnx-operators-ml.pb.h
  COMMAND protobuf::protoc --cpp_out=lite:.
    onnx/onnx-ml.proto onnx/onnx-data.proto onnx/onnx-operators-ml.proto
  WORKING_DIRECTORY ${onnx_root})

add_library(DropforgeOnnxLibrary STATIC ${onnx_root}/onnx/onnx-ml.pb.cc)
target_include_directories(DropforgeOnnxLibrary SYSTEM PUBLIC ${onnx_root})
target_compile_definitions(DropforgeOnnxLibrary
  PUBLIC ONNX_ML=1 ONNX_NAMESPACE=onnx ONNX_USE_LITE_PROTO=1
  PRIVATE __ONNX_NO_DOC_STRINGS)
target_compile_options(DropforgeOnnxLibrary PRIVATE -O1 -w)
target_link_libraries(DropforgeOnnxLibrary PUBLIC protobuf::libprotobuf-lite)

# add_onnx_unit(name sources...): compiles the sources as one translation unit, `name`.cc. Most of
# ONNX's files are short, and would each spend their time on the same headers and templates.
function(add_onnx_unit name)
  list(TRANSFORM ARGN REPLACE .+ "#include \"onnx/\\0\"\n")
  string(JOIN "" includes ${ARGN})
  file(CONFIGURE OUTPUT ${onnx_root}/${name}.cc CONTENT "${includes}")
  target_sources(DropforgeOnnxLibrary PRIVATE ${onnx_root}/${name}.cc)
endfunction()

# tensor_proto_util.cc comes first, since it specialises a template that the others instantiate.
# function.cc also names ONNX's inliner, in a function that nothing calls and the linker drops.
add_onnx_unit(core
  defs/tensor_proto_util.cc defs/attr_proto_util.cc defs/data_type_utils.cc defs/doc_strings.cc
  defs/function.cc defs/parser.cc defs/schema.cc defs/shape_inference.cc
  common/assertions.cc common/status.cc)

# The definitions of the schemas run once, and spend their time in the core. Leaving them
# unoptimised saves minutes of building, and adds about 4 ms to a process's first import.
file(GLOB schemas RELATIVE ${onnx_root}/onnx ${onnx_root}/onnx/defs/*/*.cc)
add_onnx_unit(schemas ${schemas})
set_source_files_properties(${onnx_root}/schemas.cc PROPERTIES COMPILE_OPTIONS -O0)
