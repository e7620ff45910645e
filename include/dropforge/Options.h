// What a caller can choose about a compilation. Plain C++: it needs neither LLVM nor MLIR.

#ifndef DROPFORGE_OPTIONS_H
#define DROPFORGE_OPTIONS_H

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace dropforge {

/// The element type of a NumPy file that holds 8-bit floats, or elements of under 8 bits. The file
/// does not say which, so it fits an input of any such type.
constexpr const char *opaqueByte = "void8";

/// A dense, row-major array.
struct ArrayValue {
  std::string elementType; ///< NumPy's name, such as "float32".
  std::vector<int64_t> shape;
  std::string bytes;
};

enum class ModeOption : uint8_t {
  Auto,      ///< An inference module in which each node does what the file says.
  Inference, ///< No dropout, and running statistics, whatever the file says.
  Training,  ///< Every dropout is active, whatever the file says.
};

/// Which statistics BatchNorm uses.
enum class BatchNormOption : uint8_t { ByMode, Batch, Running };

enum class TargetOption : uint8_t { Cpu, Cuda };

/// How an ONNX model is read.
struct ImportOptions {
  /// For a GPU, the recurrent layers that cuDNN has stay whole.
  TargetOption target = TargetOption::Cpu;
  ModeOption mode = ModeOption::Auto;
  /// Keeps every dropout active, also in an inference module.
  bool dropoutAlways = false;
  BatchNormOption batchNorm = BatchNormOption::ByMode;
  /// Values for symbolic dimensions, by name.
  std::map<std::string, int64_t> dims;
  /// Shapes for inputs, by name.
  std::map<std::string, std::vector<int64_t>> shapes;
  /// Inputs that become constants, by name.
  std::map<std::string, ArrayValue> constants;
  /// Makes constants of the inputs that have a default in the file.
  bool fixDefaults = false;
  /// A safetensors file, such as a checkpoint, whose tensors replace initializers by name.
  std::string weights;

  /// "cross-entropy", "mse", "l1", "bce" or "output:NAME". It asks for the backward pass and the
  /// update, and the options below it need it.
  std::string loss;
  /// "mean" or "sum": how a loss given by "output:NAME" combines the examples of a batch. A loss
  /// for which the compiler cannot prove that needs it before a batch may be split into parts.
  std::string lossReduction;
  /// Of cross-entropy. The default is the last.
  std::optional<int64_t> classAxis;
  /// "sgd", "adam", or the default, "adamw".
  std::string optimizer;
  /// Globs that choose parameters by initializer name. `freeze` wins.
  std::vector<std::string> train, freeze;
};

enum class Emit : uint8_t { Module, Import, Graph, LLVM, Onnx, Ptx, Object, Dot };

/// Where a caller's own passes may join the graph passes.
enum class PipelinePoint : uint8_t {
  /// The graph as the file has it, dropout included.
  Imported,
  /// Inactive dropout is gone, constants are folded and layers are recognised. What a pass makes
  /// here is differentiated with the rest.
  Simplified,
  /// The backward pass and the update exist, and layouts are final. Nothing is packed or fused.
  Differentiated,
};

struct CompileOptions : ImportOptions {
  /// LLVM's name for the CPU. Empty means this machine's, or any beside a GPU.
  std::string cpu;
  /// LLVM's name for the platform, such as "aarch64-linux-gnu". Empty means this machine's.
  std::string triple;
  /// Takes the vector width and the tiles from another CPU, to test its schedules on this one.
  std::string tilesFor;
  /// LLVM's name for the oldest GPU to run on. Empty means "sm_75", the oldest that CUDA 13 has.
  std::string gpuArchitecture;
  /// Turning this off gives a GPU the dropout kernel, and the masks, that a CPU has.
  bool cudnnDropout = true;
  /// Lets a GPU round the inputs of float32 products and convolutions to 10 bits of fraction.
  bool tf32 = false;
  /// Lets active dropout share a kernel with its neighbours. Its masks stay the same.
  bool fuseDropout = false;
  bool prepack = true;
  /// Turning this off gives each buffer its own memory, to find faults in the memory plan.
  bool reuseBuffers = true;
  /// Turning this off runs each op as it was imported, in a kernel of its own, to find a fault in a
  /// rewrite.
  bool optimize = true;
  /// Runs each kernel on copies of its buffers between pages that fault, to find a stray access.
  bool guardPages = false;
  Emit emit = Emit::Module;
  /// For `Emit::Object`: the C name that its symbols start with. Empty means the output file's
  /// name, or else "model".
  std::string symbol;
};

} // namespace dropforge

#endif
