include(OnnxRuntimeHeaders)

add_library(DropforgePluginSettings OBJECT Settings.cpp)
target_include_directories(DropforgePluginSettings SYSTEM PUBLIC ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(DropforgePluginSettings PUBLIC DropforgeHeaders)

add_executable(dropforge-plugin-compile dropforge-plugin-compile.cpp)
target_link_libraries(dropforge-plugin-compile PRIVATE
  Dropforge::Compiler DropforgePluginSettings DropforgeSupport)
add_dependencies(dropforge-plugin-compile dropforge-link)
set_target_properties(dropforge-plugin-compile PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/dropforge)

add_library(DropforgePlugin MODULE
  CompilerProcess.cpp Factory.cpp Fallback.cpp Kernel.cpp ModuleSource.cpp OnnxProto.cpp OpTable.cpp
  Partition.cpp PartitionModel.cpp Planner.cpp Provider.cpp ReadGraph.cpp Specialisations.cpp
  Weights.cpp)
target_link_libraries(DropforgePlugin PRIVATE
  DropforgePluginSettings DropforgeCache Dropforge::RuntimeStatic DropforgeOnnxRuntimeHeaders)
add_dependencies(DropforgePlugin dropforge-plugin-compile)
# The library is never unloaded, since a session may outlive the environment that registered it.
target_link_options(DropforgePlugin PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,-z,nodelete)
set_target_properties(DropforgePlugin PROPERTIES OUTPUT_NAME dropforge-onnxruntime
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib CXX_VISIBILITY_PRESET hidden
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
