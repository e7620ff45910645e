# Compiler settings that keep the edit-build-test loop short.

# Without a build type the code is optimised and keeps its assertions.
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2)
endif()

# A program that links the static runtime then keeps only what it calls.
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections)

if(DROPFORGE_SANITIZE)
  add_compile_options(-fsanitize=${DROPFORGE_SANITIZE} -fno-sanitize-recover=all -O1
    -gline-tables-only -fno-omit-frame-pointer)
  # Python cannot load a sanitizer that is linked statically.
  execute_process(OUTPUT_VARIABLE sanitizer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND
    ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so)
  cmake_path(GET sanitizer PARENT_PATH folder)
  add_link_options(-fsanitize=${DROPFORGE_SANITIZE} -shared-libsan LINKER:-rpath,${folder})
else()
  add_link_options(LINKER:--as-needed)
endif()

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=lld HAS_LLD)
  if(HAS_LLD)
    add_link_options(-fuse-ld=lld)
  endif()
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:SHELL:-Xclang -fno-pch-timestamp>")
  # Instantiating MLIR's templates once, in the precompiled header, saves most of each compile.
  set(CMAKE_PCH_INSTANTIATE_TEMPLATES ON)
else()
  # GCC's precompiled form of MLIR's headers is huge, and crashes the optimiser.
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER
    ${CMAKE_COMMAND} -E env CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime ${CCACHE})
endif()
