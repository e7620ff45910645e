// dropforge-opt: runs passes on MLIR text.

#include "lib/Compiler/Drivers.h"

constexpr const char *overview = R"(Run Dropforge's passes on MLIR text.

Examples:
  dropforge-compile model.onnx --emit=import -o import.mlir
  dropforge-opt import.mlir --df-eliminate-dropout
  dropforge-opt import.mlir --df-inference-pipeline -o graph.mlir
)";

int main(int argc, char **argv) { return dropforge::runOptDriver(argc, argv, overview); }
