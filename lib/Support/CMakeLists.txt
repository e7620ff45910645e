add_library(DropforgeSupport OBJECT
  Adapters.cpp Arrays/Conversion.cpp Arrays/Safetensors.cpp FileKinds.cpp Glob.cpp OnnxFile.cpp
  PendingFile.cpp Repack.cpp Text.cpp)
target_link_libraries(DropforgeSupport PUBLIC DropforgeHeaders)
set_target_properties(DropforgeSupport PROPERTIES CXX_VISIBILITY_PRESET hidden)

if(NOT DROPFORGE_RUNTIME_ONLY OR DROPFORGE_WHEEL)
  add_library(DropforgeArrays STATIC $<TARGET_OBJECTS:DropforgeSupport>
    Arrays/ArrayFiles.cpp Arrays/Npy.cpp Arrays/Npz.cpp Arrays/TensorProto.cpp)
  target_include_directories(DropforgeArrays SYSTEM PRIVATE
    ${PROTOZERO_INCLUDE_DIR} ${ZIP_INCLUDE_DIR})
  target_link_libraries(DropforgeArrays PUBLIC DropforgeHeaders PRIVATE ${ZIP_LIBRARY})
endif()
