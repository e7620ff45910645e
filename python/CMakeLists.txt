find_python_package(nanobind_ROOT nanobind)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/dropforge)

# add_extension(NAME sources...): an extension module of the package.
function(add_extension name)
  # Before Python 3.12, nanobind can use the stable ABI only by leaving its own code to the package
  # nanobind-backend. A wheel does that, so that one build serves every version.
  if(SKBUILD_SABI_VERSION)
    set(split_mode BACKEND_MODULE nanobind_backend)
  endif()
  nanobind_add_module(${name} NB_SUPPRESS_WARNINGS ${split_mode} ${ARGN})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  # Another extension in the process may have its own copy of this code. Python's functions stay
  # undefined until the import.
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,undefs)
endfunction()

# The extensions are separate, so that running a module never loads LLVM.
add_extension(_runtime
  DlpackBindings.cpp GpuMemoryBindings.cpp RunBindings.cpp RuntimeBindings.cpp TensorBindings.cpp)
target_link_libraries(_runtime PRIVATE Dropforge::RuntimeStatic)
if(DROPFORGE_TRAINING)
  target_sources(_runtime PRIVATE CommunicatorBindings.cpp TrainerBindings.cpp)
endif()

if(NOT DROPFORGE_RUNTIME_ONLY)
  add_extension(_compiler CompilerBindings.cpp)
  target_link_libraries(_compiler PRIVATE Dropforge::Compiler DropforgeArrays)
  add_dependencies(_compiler dropforge-link)

  add_extension(_cache CacheBindings.cpp)
  target_link_libraries(_cache PRIVATE DropforgeCache DropforgeSupport)
endif()

# The package holds symbolic links, so that editing the Python source needs no build. It has a link
# to `lib` because a wheel has that folder in the same place.
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS dropforge/*.py dropforge/*.pyi dropforge/py.typed
     dropforge/_check dropforge/_ort dropforge/_torch dropforge/_torch_backend)
foreach(source ${sources} ${PROJECT_BINARY_DIR}/lib)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
