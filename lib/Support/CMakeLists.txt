add_library(DropforgeSupport OBJECT
  Conversion.cpp FileKinds.cpp PendingFile.cpp Safetensors.cpp Text.cpp)
target_link_libraries(DropforgeSupport PUBLIC DropforgeHeaders)
set_target_properties(DropforgeSupport PROPERTIES CXX_VISIBILITY_PRESET hidden)

if(NOT DROPFORGE_RUNTIME_ONLY)
  add_library(DropforgeArrays STATIC $<TARGET_OBJECTS:DropforgeSupport>
    ArrayFiles.cpp NpyFormat.cpp NpzArchive.cpp TensorProto.cpp)
  target_include_directories(DropforgeArrays SYSTEM PRIVATE
    ${PROTOZERO_INCLUDE_DIR} ${ZIP_INCLUDE_DIR})
  target_link_libraries(DropforgeArrays PUBLIC DropforgeHeaders PRIVATE ${ZIP_LIBRARY})
endif()
