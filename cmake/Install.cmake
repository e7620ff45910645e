# What `cmake --install` puts under a prefix. A wheel's prefix is the package's own folder.

include(CMakePackageConfigHelpers)
set(libdir ${CMAKE_INSTALL_LIBDIR})

# install_relocatable(folder targets...): installs the targets with a relative run path, so that
# they find their libraries wherever the prefix is moved.
function(install_relocatable folder)
  file(RELATIVE_PATH to_libraries /${folder} /${libdir})
  foreach(target ${ARGN})
    set_property(TARGET ${target} PROPERTY INSTALL_RPATH $ORIGIN/${to_libraries})
    if(DROPFORGE_WHEEL)
      # Unlike DT_RUNPATH, DT_RPATH wins over another Dropforge on LD_LIBRARY_PATH.
      target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
    endif()
    if(NOT DROPFORGE_MANYLINUX)
      set_property(TARGET ${target} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
    endif()
    get_target_property(kind ${target} TYPE)
    if(kind MATCHES "STATIC|SHARED")
      install(TARGETS ${target} EXPORT DropforgeTargets DESTINATION ${folder})
    else()
      install(TARGETS ${target} DESTINATION ${folder})
    endif()
  endforeach()
endfunction()

if(TARGET DropforgeCudnn)
  install_relocatable(${libdir} DropforgeCudnn)
  # That library holds cudnn-frontend's code, so its licences and its notice go with it.
  file(GLOB licences ${cudnn_frontend_FOLDER}/../nvidia_cudnn_frontend-*.dist-info/licenses/*)
  install(FILES ${licences} DESTINATION ${CMAKE_INSTALL_DATADIR}/dropforge/cudnn-frontend)
  # A program that links the runtime statically finds that library through its own run path.
  target_link_options(DropforgeRuntimeStatic INTERFACE
    $<INSTALL_INTERFACE:-Wl,-rpath,$<INSTALL_PREFIX>/${libdir}>)
  set(static_run_path " -Wl,-rpath,\${libdir}")
endif()

if(DROPFORGE_WHEEL)
  include(Licences)
  install_relocatable(. _runtime)
  if(DROPFORGE_RUNTIME_ONLY)
    install_relocatable(${CMAKE_INSTALL_BINDIR} dropforge-run)
    install(DIRECTORY python/dropforge/ DESTINATION . PATTERN __pycache__ EXCLUDE)
    install(FILES python/runtime-wheel/alias.py DESTINATION .. RENAME dropforge.py)
    return() # The runtime's wheel has nothing for C programs.
  endif()
endif()

install_relocatable(${libdir} DropforgeRuntime DropforgeRuntimeStatic)
set(headers ${CMAKE_INSTALL_INCLUDEDIR}/dropforge)
install(FILES include/dropforge/abi.h include/dropforge/runtime.h DESTINATION ${headers})

if(NOT DROPFORGE_RUNTIME_ONLY)
  set(commands dropforge-compile dropforge-opt dropforge-run)
  if(DROPFORGE_TRAINING)
    list(APPEND commands dropforge-train)
  endif()
  install_relocatable(${CMAKE_INSTALL_BINDIR} ${commands})
  install_relocatable(${libdir} DropforgeCompiler)
  install_relocatable(${libdir}/dropforge dropforge-link)
  if(DROPFORGE_PLUGIN)
    install_relocatable(${libdir} DropforgePlugin)
    install_relocatable(${libdir}/dropforge dropforge-plugin-compile)
  endif()
  if(DROPFORGE_WHEEL)
    install(FILES include/dropforge/Compiler.h include/dropforge/Diagnostics.h
      include/dropforge/Options.h include/dropforge/Options.def DESTINATION ${headers})
    install_relocatable(. _cache _compiler)
    install(FILES python/_dropforge_commands.py DESTINATION ..)
  else()
    install(DIRECTORY include/dropforge/ ${PROJECT_BINARY_DIR}/include/dropforge/
      DESTINATION ${headers} FILES_MATCHING PATTERN *.h PATTERN *.h.inc PATTERN *.def PATTERN *.td)
    if(DROPFORGE_PYTHON)
      # dropforge-compile --check runs in this copy of the package.
      set(package ${libdir}/dropforge/python/dropforge)
      install_relocatable(${package} _cache _compiler _runtime)
      install(DIRECTORY python/dropforge/ DESTINATION ${package}
        FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)
    endif()
  endif()
endif()

install(EXPORT DropforgeTargets NAMESPACE Dropforge:: FILE DropforgeConfig.cmake
  DESTINATION ${libdir}/cmake/Dropforge)
# A program that works with one release works with each later one.
write_basic_package_version_file(DropforgeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/DropforgeConfigVersion.cmake
  DESTINATION ${libdir}/cmake/Dropforge)

file(RELATIVE_PATH to_prefix /${libdir}/pkgconfig /)
configure_file(cmake/dropforge-runtime.pc.in dropforge-runtime.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/dropforge-runtime.pc DESTINATION ${libdir}/pkgconfig)
