# Installs the licences of the code that a wheel holds, beside the project's own in its metadata.

# install_licence(name pattern): installs the files that match into a folder of that name. Only a
# wheel for publishing must have each, since other systems keep their licences in other places.
function(install_licence name pattern)
  file(GLOB files ${pattern})
  if(NOT files AND DROPFORGE_MANYLINUX)
    message(FATAL_ERROR "The wheel holds ${name}, but no licence matches ${pattern}")
  endif()
  install(FILES ${files} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${name})
endfunction()

set(debian_packages
  libcli11-dev libprotozero-dev libstdc++-12-dev libxxhash-dev libzip-dev nlohmann-json3-dev)
if(NOT DROPFORGE_MANYLINUX) # The system's libzip brings these with it.
  list(APPEND debian_packages libbz2-1.0 libssl3)
endif()
set(python_packages nanobind)
if(NOT DROPFORGE_RUNTIME_ONLY)
  list(APPEND debian_packages libprotobuf-dev libzstd-dev llvm-22-dev)
  list(APPEND python_packages onnx)
endif()

foreach(package ${debian_packages})
  string(REGEX REPLACE -dev$ "" name ${package})
  install_licence(${name} /usr/share/doc/${package}/copyright)
endforeach()
foreach(package ${python_packages})
  find_python_package(folder ${package})
  install_licence(${package} ${folder}-*.dist-info/licenses/*)
endforeach()
