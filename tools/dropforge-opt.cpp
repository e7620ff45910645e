// dropforge-opt: runs passes on MLIR text.

#include "lib/Compiler/Drivers.h"

int main(int argc, char **argv) { return dropforge::runOptDriver(argc, argv); }
