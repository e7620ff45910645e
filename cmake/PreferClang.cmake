# Clang builds the compiler several times as fast as GCC, with precompiled headers. So it is the
# default where it is installed. This must come before `project`.

# scikit-build-core sets CXX to the compiler that built Python, so under it CXX is not the user's choice.
if(NOT CMAKE_CXX_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE AND (SKBUILD OR NOT DEFINED ENV{CXX}))
  find_program(CMAKE_CXX_COMPILER clang++-22)
  find_program(CMAKE_C_COMPILER clang-22)
  if(NOT CMAKE_CXX_COMPILER OR NOT CMAKE_C_COMPILER)
    unset(CMAKE_CXX_COMPILER CACHE)
    unset(CMAKE_C_COMPILER CACHE)
  endif()
endif()
