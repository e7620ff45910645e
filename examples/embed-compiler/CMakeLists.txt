cmake_minimum_required(VERSION 3.20)
project(EmbedCompiler LANGUAGES CXX)

find_package(Dropforge REQUIRED)

add_library(fast-gelu OBJECT FastGelu.cpp)
target_link_libraries(fast-gelu PUBLIC Dropforge::Compiler)

# Compiles a model with the pass in the pipeline, and runs it.
add_executable(embed-compiler main.cpp)
target_link_libraries(embed-compiler PRIVATE fast-gelu)

# An MLIR tool with Dropforge's dialect and passes, and that one.
add_executable(custom-opt custom-opt.cpp)
target_link_libraries(custom-opt PRIVATE fast-gelu)
