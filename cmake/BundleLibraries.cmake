# Runs at the installation of a wheel. It copies the shared libraries that `programs` need, with
# their licences, except for those that every Linux has.

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc..|z)[.]so")
list(FILTER libraries EXCLUDE REGEX "/libdropforge-[^/]*$")

set(folder ${CMAKE_INSTALL_PREFIX}/lib/bundled)
file(MAKE_DIRECTORY ${folder})
foreach(library ${libraries})
  # A wheel cannot hold symbolic links, so each file takes the name that it is loaded by.
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} contents)
  file(COPY_FILE ${contents} ${folder}/${name})
endforeach()

foreach(package libbz2-1.0 libcli11-dev libprotobuf-dev libprotozero-dev libssl3 libxxhash-dev
    libzip-dev libzstd-dev llvm-22-dev nlohmann-json3-dev)
  if(EXISTS /usr/share/doc/${package}/copyright)
    file(COPY_FILE /usr/share/doc/${package}/copyright ${folder}/${package}.copyright)
  endif()
endforeach()
