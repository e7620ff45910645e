add_compiler_library(DropforgeCompiler Compiler.cpp Frontend.cpp Report.cpp
  PRECOMPILED DropforgePrecompiled
  LINKS DropforgeCodegen DropforgeOnnx DropforgePasses DropforgeSupport)
add_library(Dropforge::Compiler ALIAS DropforgeCompiler)
target_compile_definitions(DropforgeCompiler PRIVATE DROPFORGE_TRAINING=$<BOOL:${DROPFORGE_TRAINING}>)
