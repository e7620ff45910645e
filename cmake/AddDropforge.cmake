# The kinds of target that the folders declare.

add_library(DropforgeHeaders INTERFACE)
target_include_directories(DropforgeHeaders INTERFACE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
target_include_directories(DropforgeHeaders SYSTEM INTERFACE
  ${PROJECT_BINARY_DIR}/include ${XXHASH_INCLUDE_DIR} ${JSON_INCLUDE_DIR})
target_compile_options(DropforgeHeaders INTERFACE -Wall -Wextra -Wno-unused-parameter)
target_compile_definitions(DropforgeHeaders INTERFACE
  DROPFORGE_VERSION="${PROJECT_VERSION}" DROPFORGE_TRAINING=$<BOOL:${DROPFORGE_TRAINING}>)

add_library(DropforgeMlirHeaders INTERFACE)
target_include_directories(DropforgeMlirHeaders SYSTEM INTERFACE
  ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_link_libraries(DropforgeMlirHeaders INTERFACE DropforgeHeaders)

# publish_library(TARGET name file [exports]): a library that users link as Dropforge::name. The
# last argument is the version script of a shared one.
function(publish_library target name file)
  add_library(Dropforge::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} OUTPUT_NAME ${file}
    ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  target_include_directories(${target} INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${target} PUBLIC $<BUILD_INTERFACE:DropforgeHeaders>)
  foreach(exports ${ARGN})
    target_link_options(${target} PRIVATE
      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${exports},-Bsymbolic-functions)
    set_property(TARGET ${target} PROPERTY LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${exports})
  endforeach()
endfunction()

# dropforge_precompile(NAME header): a precompiled header that several targets share.
function(dropforge_precompile name header)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(${name} PRIVATE DropforgeMlirHeaders)
  target_precompile_headers(${name} PRIVATE ${header})
  add_dependencies(${name} DropforgeTableGen)
endfunction()

# add_compiler_part(NAME [PRECOMPILED target] [LINKS libraries...]): compiles every source file below
# the current folder into the compiler's library.
function(add_compiler_part name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" PRECOMPILED LINKS)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PRIVATE DropforgeMlirHeaders ${arg_LINKS})
  add_dependencies(${name} DropforgeTableGen)
  if(arg_PRECOMPILED)
    target_precompile_headers(${name} REUSE_FROM ${arg_PRECOMPILED})
  endif()
endfunction()

# dropforge_tablegen(input output flags...): runs mlir-tblgen, and rewrites only what changed.
function(dropforge_tablegen input output)
  cmake_path(ABSOLUTE_PATH input)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/${output})
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${path}
    COMMAND ${MLIR_TABLEGEN} ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}/include
      ${input} --write-if-changed -o ${path} -d ${path}.d
    DEPENDS ${input} DEPFILE ${path}.d)
  set(tablegen_outputs ${tablegen_outputs} ${path} PARENT_SCOPE)
endfunction()
