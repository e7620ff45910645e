add_compiler_part(DropforgeStages PRECOMPILED DropforgePrecompiled)

add_library(DropforgeCompiler SHARED)
target_link_libraries(DropforgeCompiler
  PUBLIC DropforgeRuntime
  PRIVATE DropforgeStages DropforgeCodegen DropforgePasses DropforgeOnnx DropforgeIR DropforgeSupport
    DropforgeCache ${CMAKE_DL_LIBS})
target_compile_features(DropforgeCompiler INTERFACE cxx_std_20)
# The cache tells one compiler from another by its build ID.
target_link_options(DropforgeCompiler PRIVATE LINKER:--exclude-libs,ALL LINKER:--build-id=sha1)

if(DROPFORGE_WHEEL)
  # Python may load other copies of LLVM, so this one is private, and no pass can be added to it.
  publish_library(DropforgeCompiler Compiler dropforge-compiler wheel-exports.map)
  target_link_libraries(DropforgeCompiler PRIVATE DropforgeLinker)
  # lld initialises every target and every assembler, which would link them all in.
  set(unused ${LLVM_TARGETS_TO_BUILD})
  list(REMOVE_ITEM unused AArch64 NVPTX X86)
  foreach(target ${unused})
    foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
      string(APPEND stubs "void LLVMInitialize${target}${part}(void) {}\n")
    endforeach()
  endforeach()
  # It also names Polly, for link-time optimisation, which a module never has.
  string(APPEND stubs "void _Z18getPollyPluginInfov(void) { __builtin_trap(); }\n")
  file(CONFIGURE OUTPUT UnusedParts.c CONTENT "${stubs}")
  target_sources(DropforgeCompiler PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/UnusedParts.c)
  file(GLOB archives ${LLVM_LIBRARY_DIRS}/libMLIR*.a ${LLVM_LIBRARY_DIRS}/libLLVM*.a)
  list(JOIN archives "," archives)
  target_link_libraries(DropforgeCompiler PRIVATE "$<LINK_GROUP:RESCAN,${archives}>")
  target_link_options(DropforgeCompiler PRIVATE LINKER:--no-undefined)
else()
  publish_library(DropforgeCompiler Compiler dropforge-compiler exports.map)
  set_target_properties(DropforgeCompiler PROPERTIES SOVERSION ${PROJECT_VERSION})
  # By path, so that users need not find MLIR's package, and cannot find another version's.
  foreach(name MLIR LLVM)
    get_target_property(library ${name} LOCATION)
    target_link_libraries(DropforgeCompiler PUBLIC ${library})
  endforeach()
  target_include_directories(DropforgeCompiler SYSTEM INTERFACE
    ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
endif()
