// What a module tells the runtime about itself.

#ifndef DROPFORGE_CODEGEN_PROGRAM_H
#define DROPFORGE_CODEGEN_PROGRAM_H

#include "dropforge/IR/HostTensor.h"
#include "dropforge/IR/Model.h"
#include "llvm/ADT/MapVector.h"

namespace dropforge {

/// Where each constant lies in the module's weights. Equal constants are stored once.
struct WeightLayout {
  explicit WeightLayout(func::FuncOp main);

  llvm::MapVector<Attribute, int64_t> offsets;
  int64_t bytes = 0;
};

/// Read from the IR before `--df-lower-host` takes the tensors away. Guards and launches are
/// numbered in their order in `@main`.
struct Program {
  struct Tensor {
    std::string name;
    RankedTensorType type;
    int64_t defaultOffset = -1;
  };
  struct Launch {
    std::string kernel, nodes;
    std::vector<std::string> checks;
  };

  Program(Mode mode, std::vector<std::string> resources, func::FuncOp main);

  Mode mode;
  std::vector<std::string> resources;
  WeightLayout weights;
  std::vector<Tensor> inputs, outputs;
  SmallVector<Dim> symbols;
  std::vector<std::string> guards;
  std::vector<Launch> launches;
};

} // namespace dropforge

#endif
