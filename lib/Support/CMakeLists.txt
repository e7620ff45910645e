add_library(DropforgeSupport STATIC PendingFile.cpp)
target_link_libraries(DropforgeSupport PUBLIC DropforgeHeaders)

add_library(DropforgeNumpy STATIC NpyFormat.cpp NumpyFiles.cpp)
target_link_libraries(DropforgeNumpy PUBLIC DropforgeSupport PRIVATE PkgConfig::Zip)
