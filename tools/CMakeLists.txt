add_library(DropforgeCommandLine STATIC
  Common/CommandLine.cpp Common/Flags.cpp Common/Paths.cpp Common/Terminal.cpp)
target_link_libraries(DropforgeCommandLine PUBLIC DropforgeArrays CLI11::CLI11 Threads::Threads)

add_library(DropforgeDisplay STATIC Display/ProfileDisplay.cpp Display/RunDisplay.cpp)
target_link_libraries(DropforgeDisplay PUBLIC Dropforge::RuntimeStatic DropforgeCommandLine)

add_executable(dropforge-run dropforge-run.cpp Run/Feed.cpp)
target_link_libraries(dropforge-run PRIVATE DropforgeDisplay)

if(DROPFORGE_RUNTIME_ONLY)
  return()
endif()

# The compiler looks for dropforge-link in a folder beside its own library.
add_executable(dropforge-link dropforge-link.cpp)
if(DROPFORGE_WHEEL)
  # A wheel holds LLVM once, in the compiler's library, so the linker's code is there too.
  target_link_libraries(dropforge-link PRIVATE Dropforge::Compiler)
else()
  # It starts once for each module, and loading MLIR would take twice as long as a small link.
  target_link_libraries(dropforge-link PRIVATE DropforgeHeaders DropforgeLinker LLVM)
endif()
target_link_options(dropforge-link PRIVATE LINKER:--build-id=sha1) # It is part of a cache's keys.
set_target_properties(dropforge-link PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/dropforge)

add_executable(dropforge-compile dropforge-compile.cpp Check/Check.cpp Display/StageDisplay.cpp)
target_link_libraries(dropforge-compile PRIVATE Dropforge::Compiler DropforgeCommandLine)
add_dependencies(dropforge-compile dropforge-link)

# --check runs in the Python package. This is its folder, relative to the installed command's.
if(DROPFORGE_WHEEL)
  set(to_package ../..)
else()
  file(RELATIVE_PATH to_package /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR}/dropforge/python)
endif()
if(NOT DROPFORGE_MANYLINUX) # On a user's machine, that path would name someone else's program.
  set(build_python ${Python_EXECUTABLE})
endif()
set_property(SOURCE Check/Check.cpp PROPERTY COMPILE_DEFINITIONS
  DROPFORGE_INSTALLED_PACKAGE="${to_package}" DROPFORGE_BUILD_PYTHON="${build_python}")

add_executable(write-options write-options.cpp)
target_link_libraries(write-options PRIVATE DropforgeCommandLine)
set_target_properties(write-options PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(dropforge-opt dropforge-opt.cpp)
target_link_libraries(dropforge-opt PRIVATE Dropforge::Compiler)

if(DROPFORGE_TRAINING)
  add_executable(dropforge-train dropforge-train.cpp
    Train/Batching.cpp Train/BestEpoch.cpp Train/Dataset.cpp Train/ExampleReader.cpp Train/Groups.cpp
    Train/Loop.cpp Train/MetricsFile.cpp Train/OutputFiles.cpp Train/Plan.cpp Train/Progress.cpp
    Train/Ranks.cpp Train/ShardedArray.cpp)
  target_link_libraries(dropforge-train PRIVATE DropforgeDisplay ZLIB::ZLIB)
endif()
