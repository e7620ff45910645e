find_python_package(nanobind_ROOT nanobind)
find_package(nanobind CONFIG REQUIRED)

# Two extensions, so that running a module never loads LLVM.
set(package ${PROJECT_BINARY_DIR}/python/dropforge)

nanobind_add_module(_runtime NB_SUPPRESS_WARNINGS
  DlpackBindings.cpp GpuMemoryBindings.cpp RunBindings.cpp RuntimeBindings.cpp TensorBindings.cpp)
target_link_libraries(_runtime PRIVATE Dropforge::RuntimeStatic)
if(DROPFORGE_TRAINING)
  target_sources(_runtime PRIVATE CommunicatorBindings.cpp TrainerBindings.cpp)
endif()

nanobind_add_module(_compiler NB_SUPPRESS_WARNINGS CompilerBindings.cpp)
target_link_libraries(_compiler PRIVATE Dropforge::Compiler DropforgeArrays)
add_dependencies(_compiler dropforge-link)

nanobind_add_module(_cache NB_SUPPRESS_WARNINGS CacheBindings.cpp)
target_link_libraries(_cache PRIVATE DropforgeCache DropforgeSupport)
target_link_options(_cache PRIVATE LINKER:--exclude-libs,ALL)

set_target_properties(_runtime _compiler _cache PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
# Another extension in the process may have its own copy of this code.
target_link_options(_runtime PRIVATE LINKER:--exclude-libs,ALL)
target_link_options(_compiler PRIVATE LINKER:--exclude-libs,ALL)

# The package holds symbolic links, so that editing the Python source needs no build. It has a link
# to `lib` because a wheel has that folder in the same place.
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS dropforge/*.py dropforge/*.pyi dropforge/py.typed
     dropforge/_check dropforge/_ort dropforge/_torch dropforge/_torch_backend)
foreach(source ${sources} ${PROJECT_BINARY_DIR}/lib)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
