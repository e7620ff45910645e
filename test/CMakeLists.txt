# lit finds FileCheck and its kin through this link.
file(CREATE_LINK ${LLVM_TOOLS_BINARY_DIR} ${CMAKE_CURRENT_BINARY_DIR}/llvm-tools SYMBOLIC)

function(add_c_test name)
  add_executable(${name}-test runtime/${name}.c)
  target_link_libraries(${name}-test PRIVATE Dropforge::Runtime)
  set_target_properties(${name}-test PROPERTIES
    C_STANDARD 99 LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

add_c_test(c-api)
if(DROPFORGE_TRAINING)
  add_c_test(c-trainer)
  target_link_options(c-trainer-test PRIVATE LINKER:--wrap=_Znwm,--wrap=aligned_alloc)
endif()
