// The facts about a compiled model that its descriptor gives to the runtime. Each struct here
// becomes the struct of abi.h that its comment names, and that header describes the fields.

#ifndef DROPFORGE_CODEGEN_PROGRAM_H
#define DROPFORGE_CODEGEN_PROGRAM_H

#include "dropforge/Codegen/Layout.h"

#include <map>

namespace dropforge {

/// Becomes the `DfDescriptor`. It must be read from the IR before `--df-lower-host` removes the
/// tensors. Shape checks and launches are numbered in the order in which the module has them.
struct Program {
  /// A `DfTensorInfo`.
  struct Tensor {
    std::string name;
    Type type;
    int64_t defaultOffset = -1; ///< Of its value in the weights, if it has one.
  };
  /// A `DfLaunchInfo`, for a launch of a kernel or for a library call.
  struct Launch {
    std::string kernel, nodes;
    size_t bufferCount;
    std::vector<std::string> checks; ///< The message of each element check.
    SmallVector<int64_t> checkKinds; ///< A `DfCheckKind` for each.
    int64_t routine = 0;             ///< A `DfRoutine`.
    bool usesDropoutStates = false;
    int64_t threadsPerBlock = 0, tasksPerBlock = 0; ///< Of a GPU kernel.
    Dim tasks; ///< Of a kernel, in the model's own symbols. It is only for the report.
    bool isInVariant = false;
  };
  /// A `DfEntryPoint`.
  struct EntryPoint {
    std::string name;
    std::vector<Tensor> inputs, outputs;
  };
  /// A `DfSizeSource`.
  struct SizeSource {
    int64_t input, axis, factor;
  };
  /// A `DfStateInfo`.
  struct State {
    int64_t growingAxis;
    std::vector<SizeSource> sources;
    SmallVector<int64_t> appends;
  };
  /// A `DfVariableInfo`.
  struct Variable {
    Tensor stored;
    SmallVector<int64_t> axes;
    bool isParameter;
    bool isWritten; ///< Whether a backward pass writes its pending buffer.
    int64_t readyAt;
    std::string torchName;
    bool isTorchTransposed;
  };
  /// A `DfWeightLayout`.
  struct FrozenLayout {
    Type element, stored;
    SmallVector<int64_t> sizes, strides;
    uint64_t columns, width;
    bool isFlipped;
  };
  /// A `DfFrozenInfo`.
  struct Frozen {
    Tensor tensor;
    bool isReplaced;
    std::optional<FrozenLayout> layout;
  };
  /// A `DfAdapterInfo`.
  struct Adapter {
    std::string name, weight;
    double alpha, dropout, mergeScale;
    bool isMerged, isTransposed;
  };
  /// A `DfTrainingInfo`, and its `DfExportInfo`.
  struct Training {
    std::string loss, reduction, optimizer;
    int64_t lossOutput, onnxOffset, onnxBytes;
    std::vector<Variable> variables;
    std::vector<std::string> settings;
    std::vector<Frozen> frozen;
    std::vector<Adapter> adapters;
    std::vector<std::string> dataFiles;
  };

  /// A `DfCpuVariant`.
  struct CpuVariant {
    std::string cpu;
    uint64_t features;
  };

  Program(Mode mode, std::vector<std::string> resources, WeightLayout layout, ModuleOp module);

  Mode mode;
  std::vector<std::string> resources;
  WeightLayout weights;
  SmallVector<Dim> symbols;
  std::vector<EntryPoint> entryPoints;
  std::vector<Launch> launches;
  std::vector<std::string> shapeChecks; ///< The message of each.
  std::vector<State> states;
  std::optional<Training> training;
  /// The GPU's architecture and the kernels' PTX, which are both empty for a CPU.
  std::string gpuArchitecture, ptx;
  std::map<std::string, std::string> metadata;
  /// For an object file, the prefix of all of its linker symbols, so that several models can be
  /// linked into one program. It is empty for a shared object.
  std::string symbol;
  /// In a module for several CPUs, all of them. Each has a program of its own, and the first one's
  /// descriptor is the exported one.
  std::vector<CpuVariant> cpuVariants;
};

} // namespace dropforge

#endif
