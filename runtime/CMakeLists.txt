add_library(DropforgeRuntime STATIC
  Arguments.cpp CApi.cpp Memory.cpp Module.cpp ModuleFile.cpp Session.cpp ThreadPool.cpp)
target_link_libraries(DropforgeRuntime PUBLIC DropforgeHeaders Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(DropforgeRuntime PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  OUTPUT_NAME dropforge-runtime ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_library(Dropforge::Runtime ALIAS DropforgeRuntime)
