cmake_minimum_required(VERSION 3.20)
project(EmbedRuntime LANGUAGES C)

find_package(Dropforge REQUIRED)
find_program(DROPFORGE_COMPILE dropforge-compile REQUIRED HINTS ${Dropforge_DIR}/../../../bin)
if(CMAKE_CROSSCOMPILING)
  set(platform --triple=${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
endif()

# compile_model(OUTPUT files... OPTIONS options...): the first file is the one for -o.
function(compile_model)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" "OUTPUT;OPTIONS")
  list(GET arg_OUTPUT 0 file)
  add_custom_command(OUTPUT ${arg_OUTPUT} DEPENDS model.onnxtxt
    COMMAND ${DROPFORGE_COMPILE} ${PROJECT_SOURCE_DIR}/model.onnxtxt -o ${file} ${platform} ${arg_OPTIONS})
endfunction()

# Loads a module at run time, through the shared runtime.
compile_model(OUTPUT model.so)
add_executable(embed-runtime run.c model.so)
target_link_libraries(embed-runtime PRIVATE Dropforge::Runtime)
target_compile_definitions(embed-runtime PRIVATE MODULE="${PROJECT_BINARY_DIR}/model.so")

# One file that holds the program, the runtime and a model, which it trains.
compile_model(OUTPUT classifier.o classifier.h
  OPTIONS --emit=object --mode=training --loss=cross-entropy)
add_executable(embed-trainer train.c classifier.o classifier.h)
target_link_libraries(embed-trainer PRIVATE Dropforge::RuntimeStatic)
target_include_directories(embed-trainer PRIVATE ${PROJECT_BINARY_DIR})
