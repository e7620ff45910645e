# The kinds of target that the folders declare.

add_library(DropforgeHeaders INTERFACE)
target_include_directories(DropforgeHeaders INTERFACE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
target_include_directories(DropforgeHeaders SYSTEM INTERFACE
  ${PROJECT_BINARY_DIR}/include ${XXHASH_INCLUDE_DIR})
target_compile_options(DropforgeHeaders INTERFACE -Wall -Wextra -Wno-unused-parameter)
target_compile_definitions(DropforgeHeaders INTERFACE
  DROPFORGE_VERSION="${PROJECT_VERSION}" DROPFORGE_TRAINING=$<BOOL:${DROPFORGE_TRAINING}>)

add_library(DropforgeMlir INTERFACE)
target_include_directories(DropforgeMlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_link_libraries(DropforgeMlir INTERFACE DropforgeHeaders MLIR LLVM)

# dropforge_precompile(NAME header): a precompiled header that several targets share.
function(dropforge_precompile name header)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(${name} PRIVATE DropforgeMlir)
  target_precompile_headers(${name} PRIVATE ${header})
  add_dependencies(${name} DropforgeTableGen)
endfunction()

# add_compiler_library(NAME sources... [PRECOMPILED target] [LINKS libraries...])
function(add_compiler_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" PRECOMPILED LINKS)
  add_library(${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC DropforgeMlir ${arg_LINKS})
  add_dependencies(${name} DropforgeTableGen)
  if(arg_PRECOMPILED)
    target_precompile_headers(${name} REUSE_FROM ${arg_PRECOMPILED})
  endif()
endfunction()

# dropforge_tablegen(input output flags...): runs mlir-tblgen, and rewrites only what changed.
function(dropforge_tablegen input output)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/${output})
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${path}
    COMMAND mlir-tblgen ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}/include
      ${CMAKE_CURRENT_SOURCE_DIR}/${input} --write-if-changed -o ${path} -d ${path}.d
    DEPENDS ${input} DEPFILE ${path}.d)
  set(tablegen_outputs ${tablegen_outputs} ${path} PARENT_SCOPE)
endfunction()
