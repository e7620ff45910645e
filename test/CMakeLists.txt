# lit finds FileCheck and its kin through this link.
file(CREATE_LINK ${LLVM_TOOLS_BINARY_DIR} ${CMAKE_CURRENT_BINARY_DIR}/llvm-tools SYMBOLIC)

add_executable(c-api-test runtime/c-api.c)
target_link_libraries(c-api-test PRIVATE Dropforge::Runtime)
set_target_properties(c-api-test PROPERTIES
  C_STANDARD 99 LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
