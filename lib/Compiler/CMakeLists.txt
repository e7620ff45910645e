add_compiler_library(DropforgeCompiler Compiler.cpp Frontend.cpp Report.cpp VerifyModel.cpp
  PRECOMPILED DropforgePrecompiled
  LINKS DropforgeCodegen DropforgeOnnx DropforgePasses DropforgeSupport)
add_library(Dropforge::Compiler ALIAS DropforgeCompiler)
