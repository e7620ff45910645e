# Defines the target `DropforgeOnnxRuntimeHeaders`. The plugin links nothing of ONNX Runtime, and
# the headers' version is the oldest that it runs in.
#
# Neither Debian nor PyPI has these headers, so they come from conda-forge's package. They are the
# same on every platform.

set(DROPFORGE_ONNXRUNTIME_HEADERS "" CACHE PATH
  "The folder of onnxruntime_cxx_api.h, from version 1.24 or later. If empty, it is downloaded.")

set(headers ${DROPFORGE_ONNXRUNTIME_HEADERS})
if(NOT headers)
  set(package onnxruntime-cpp-1.24.2-hc421db2_0_cpu)
  set(checksum b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c)
  set(url https://conda.anaconda.org/conda-forge/linux-64/${package}.conda)
  set(folder ${PROJECT_BINARY_DIR}/${package})
  set(headers ${folder}/include/onnxruntime/core/session)
  if(NOT EXISTS ${folder}/info/licenses/LICENSE)
    file(DOWNLOAD ${url} ${folder}/package.zip TLS_VERIFY ON INACTIVITY_TIMEOUT 60 STATUS status)
    file(SHA256 ${folder}/package.zip found)
    if(NOT found STREQUAL checksum)
      message(FATAL_ERROR "Cannot get ONNX Runtime's headers from ${url} (${status}, with the "
        "SHA-256 ${found}). Set DROPFORGE_ONNXRUNTIME_HEADERS to a folder that has them, or set "
        "DROPFORGE_PLUGIN to OFF.")
    endif()
    file(ARCHIVE_EXTRACT INPUT ${folder}/package.zip DESTINATION ${folder})
    file(ARCHIVE_EXTRACT INPUT ${folder}/pkg-${package}.tar.zst DESTINATION ${folder}
      PATTERNS include/onnxruntime/core/session info/licenses/LICENSE)
    file(REMOVE ${folder}/package.zip ${folder}/pkg-${package}.tar.zst)
  endif()
  # The plugin holds the headers' inline functions, so their licence goes with it.
  install(FILES ${folder}/info/licenses/LICENSE
    DESTINATION ${CMAKE_INSTALL_DATADIR}/dropforge/onnxruntime)
endif()
add_headers(DropforgeOnnxRuntimeHeaders ${headers})
