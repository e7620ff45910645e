# Links everything for glibc 2.28, against what scripts/manylinux/prepare put in DROPFORGE_MANYLINUX.
#
# Only linking changes. The objects, LLVM's among them, are compiled against this system's headers.
# Their references have no versions yet, so each binds to the old library's version of its symbol.

set(old ${DROPFORGE_MANYLINUX}/old)
set(archives ${DROPFORGE_MANYLINUX}/lib)

set(Protobuf_LITE_LIBRARY ${archives}/libprotobuf-lite.a)
set(ZIP_LIBRARY ${archives}/libzip.a ZLIB::ZLIB)
set(ZSTD_LIBRARY ${old}/lib/libzstd.so)

# The old system has no compiler, so the start files and libgcc.a are this system's.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-libgcc-file-name
  OUTPUT_VARIABLE libgcc OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_path(GET libgcc PARENT_PATH gcc)
add_link_options(--sysroot=${old}/x86_64-conda-linux-gnu/sysroot --gcc-install-dir=${gcc} -L${old}/lib)

# A function that the old system lacks must fail the link, and not a user's import.
add_link_options(LINKER:--no-undefined)

# libstdc++ stays shared, since exceptions pass between the extensions and nanobind's backend. It
# comes first, so that the archive gives only what it lacks. Before glibc 2.34, threads and dlopen
# had libraries of their own.
string(APPEND CMAKE_CXX_STANDARD_LIBRARIES " -lstdc++ ${archives}/libnonshared.a -lpthread -ldl -lrt")
add_link_options(LINKER:--exclude-libs,libnonshared.a)
