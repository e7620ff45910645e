add_library(DropforgeSupport STATIC PendingFile.cpp Safetensors.cpp)
target_link_libraries(DropforgeSupport PUBLIC DropforgeHeaders PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(DropforgeSupport PROPERTIES CXX_VISIBILITY_PRESET hidden)

add_library(DropforgeNumpy STATIC NpyFormat.cpp NpzArchive.cpp NumpyFiles.cpp)
target_link_libraries(DropforgeNumpy PUBLIC DropforgeSupport PRIVATE PkgConfig::Zip)
