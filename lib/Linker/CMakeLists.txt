add_library(DropforgeLinker OBJECT Linker.cpp)
target_link_libraries(DropforgeLinker PRIVATE DropforgeMlirHeaders
  ${LLD_ELF_LIBRARY} ${LLD_COMMON_LIBRARY} ZLIB::ZLIB ${ZSTD_LIBRARY})
