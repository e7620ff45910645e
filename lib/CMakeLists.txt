dropforge_precompile(DropforgePrecompiled Precompiled.h)

add_subdirectory(IR)
add_subdirectory(Onnx)
add_subdirectory(Linker)
add_subdirectory(Cache)
add_subdirectory(Compiler)
