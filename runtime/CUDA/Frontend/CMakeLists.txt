# The library that the runtime loads for convolutions and attention on a GPU.
add_library(DropforgeCudnnObjects OBJECT GraphPlanner.cpp)
target_link_libraries(DropforgeCudnnObjects PRIVATE
  DropforgeHeaders DropforgeCudaHeaders DropforgeFrontendHeaders)
# Planning spends its time in cuDNN, so this code is built to be small.
target_compile_options(DropforgeCudnnObjects PRIVATE -Os)
set_target_properties(DropforgeCudnnObjects PROPERTIES CXX_VISIBILITY_PRESET hidden)

# add_cudnn_library(TARGET folder [EXCLUDE_FROM_ALL]): links the library into that folder.
function(add_cudnn_library target folder)
  add_library(${target} MODULE ${ARGN} $<TARGET_OBJECTS:DropforgeCudnnObjects>)
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX
    OUTPUT_NAME dropforge-cudnn-${PROJECT_VERSION} LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
endfunction()

add_cudnn_library(DropforgeCudnn ${PROJECT_BINARY_DIR}/lib)
