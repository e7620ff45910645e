// What a module tells the runtime about itself.

#ifndef DROPFORGE_CODEGEN_PROGRAM_H
#define DROPFORGE_CODEGEN_PROGRAM_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/HostTensor.h"
#include "llvm/ADT/MapVector.h"

#include <map>

namespace dropforge {

/// Where each constant lies in the module's weights. Equal constants are stored once, also if
/// several functions have each folded their own.
class WeightLayout {
public:
  explicit WeightLayout(ModuleOp module);

  /// -1 for null.
  int64_t getOffset(Attribute value) const { return value ? offsets.at(value) : -1; }

  SmallVector<ElementsAttr> distinct; ///< In order of their offsets.
  int64_t bytes = 0;

private:
  void add(ElementsAttr value);

  DenseMap<Attribute, int64_t> offsets;
  DenseMap<StringRef, SmallVector<DenseResourceElementsAttr, 1>> byFirstBytes;
};

/// The numbers by which code and runtime refer to variables and settings.
struct StateLayout {
  explicit StateLayout(ModuleOp module);

  int64_t getIndex(StateAttr state) const {
    return (state.getRole() == Role::Setting ? settings : variables).lookup(state.getName());
  }

  llvm::MapVector<StringAttr, int64_t> variables, settings;
};

/// Read from the IR before `--df-lower-host` takes the tensors away. Guards and launches are
/// numbered in their order in the module.
struct Program {
  struct Tensor {
    std::string name;
    Type type;
    int64_t defaultOffset = -1;
  };
  struct Launch {
    std::string kernel, nodes;
    size_t bufferCount;
    std::vector<std::string> checks;
    SmallVector<int64_t> checkKinds; ///< A `DfCheckKind` for each.
    /// Of a library call: each name, and how many values it has.
    std::vector<std::pair<std::string, size_t>> parameters;
  };
  struct EntryPoint {
    std::string name;
    std::vector<Tensor> inputs, outputs;
  };
  struct Variable {
    Tensor stored;
    SmallVector<int64_t> axes;
    bool isParameter, isWritten;
    int64_t onnxOffset, readyAt;
  };
  struct Training {
    std::string loss, reduction, optimizer;
    int64_t lossOutput, onnxOffset, onnxBytes;
    std::vector<Variable> variables;
    std::vector<std::string> settings;
    std::vector<Tensor> replaced;
  };

  Program(Mode mode, std::vector<std::string> resources, ModuleOp module);

  Mode mode;
  std::vector<std::string> resources;
  WeightLayout weights;
  SmallVector<Dim> symbols;
  std::vector<EntryPoint> entryPoints;
  std::vector<Launch> launches;
  std::vector<std::string> guards;
  std::optional<Training> training;
  /// Both are empty for a CPU.
  std::string gpuArchitecture, ptx;
  std::map<std::string, std::string> metadata;
  /// Empty for a module. Each symbol of an object file starts with it, so that several models can
  /// share a program.
  std::string symbol;
};

} // namespace dropforge

#endif
