add_executable(dropforge-link dropforge-link.cpp)
target_include_directories(dropforge-link SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(dropforge-link PRIVATE lldELF lldCommon LLVM)

add_executable(dropforge-compile dropforge-compile.cpp)
target_link_libraries(dropforge-compile PRIVATE Dropforge::Compiler DropforgeNumpy CLI11::CLI11)
add_dependencies(dropforge-compile dropforge-link)

add_executable(dropforge-opt dropforge-opt.cpp)
target_link_libraries(dropforge-opt PRIVATE DropforgePasses DropforgeCodegen)

add_executable(dropforge-run dropforge-run.cpp ProfileDisplay.cpp RunDisplay.cpp)
target_link_libraries(dropforge-run PRIVATE Dropforge::Runtime DropforgeNumpy CLI11::CLI11)

if(DROPFORGE_TRAINING)
  add_executable(dropforge-train dropforge-train.cpp ProfileDisplay.cpp RunDisplay.cpp
    Train/Dataset.cpp Train/Loop.cpp Train/MetricsFile.cpp Train/Plan.cpp Train/Progress.cpp)
  target_link_libraries(dropforge-train PRIVATE Dropforge::Runtime DropforgeNumpy CLI11::CLI11)
endif()
