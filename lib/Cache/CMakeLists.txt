# LLVM ships BLAKE3's official C and assembly code, which Debian has no other library of. A partial
# link takes just that from LLVM's archive, so that the cache's users link nothing else of LLVM.
add_custom_command(OUTPUT Blake3.o
  COMMAND ${CMAKE_LINKER} -r -z noexecstack -u llvm_blake3_hasher_init $<TARGET_FILE:LLVMSupport>
    -o Blake3.o
  DEPENDS LLVMSupport)

# Its users also link DropforgeSupport, or a library that holds that.
add_library(DropforgeCache STATIC Blake3.o
  Cache.cpp Claim.cpp Digest.cpp Entry.cpp Environment.cpp ExternalFiles.cpp Key.cpp Settings.cpp
  Store.cpp Transcript.cpp)
target_include_directories(DropforgeCache SYSTEM PRIVATE
  ${LLVM_INCLUDE_DIRS} ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(DropforgeCache PUBLIC DropforgeHeaders PRIVATE Threads::Threads)
set_target_properties(DropforgeCache PROPERTIES CXX_VISIBILITY_PRESET hidden)

# A key covers the libraries that compile. In a wheel, LLVM is part of the compiler's own.
if(NOT DROPFORGE_WHEEL)
  set(shared_llvm "\"$<TARGET_FILE:LLVM>\",\"$<TARGET_FILE:MLIR>\"")
endif()
set_property(SOURCE Environment.cpp PROPERTY COMPILE_DEFINITIONS
  DROPFORGE_COMPILER_FILE="$<TARGET_SONAME_FILE_NAME:DropforgeCompiler>"
  DROPFORGE_SHARED_LLVM=${shared_llvm})
