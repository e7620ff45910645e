// What a caller can choose about a compilation. Options.def lists and describes the fields.
// Plain C++: it needs neither LLVM nor MLIR.

#ifndef DROPFORGE_OPTIONS_H
#define DROPFORGE_OPTIONS_H

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace dropforge {

/// The `elementType` of an array read from a NumPy file of 8-bit floats, or of elements narrower
/// than a byte. Such a file does not record which of those types it holds, so the array is accepted
/// for an input of any of them.
constexpr const char *opaqueByte = "void8";

/// A dense, row-major array that owns its elements.
struct ArrayValue {
  std::string elementType; ///< NumPy's name, such as "float32".
  std::vector<int64_t> shape;
  std::string bytes;
};

using SizesByName = std::map<std::string, int64_t>;
using ShapesByName = std::map<std::string, std::vector<int64_t>>;
using ArraysByName = std::map<std::string, ArrayValue>;
using RealsByName = std::map<std::string, double>;
using NamesByName = std::map<std::string, std::string>;

// Options.def lists the words for each of these enums in the order of its enumerators.

enum class ModeOption : uint8_t {
  Auto,      ///< An inference module in which each node does what the file says.
  Inference, ///< No dropout, and running statistics, whatever the file says.
  Training,  ///< Every dropout is active, whatever the file says.
};

/// Which statistics BatchNorm uses.
enum class BatchNormOption : uint8_t { ByMode, Batch, Running };

/// Which pass of a differentiated model a module holds, for another framework's autograd.
enum class DirectionOption : uint8_t { None, Forward, Backward };

enum class TargetOption : uint8_t { Cpu, Cuda };

/// What a float model's weights are quantised to.
enum class QuantizeOption : uint8_t { None, Int8, Int4 };

/// The type that matmuls and convolutions of float32 read.
enum class PrecisionOption : uint8_t { Float32, Bfloat16, Float16 };

/// What a compilation writes.
enum class Emit : uint8_t { Module, Import, Graph, LLVM, Onnx, Ptx, Object, Dot };

/// The options that decide how an ONNX model is read.
struct ImportOptions {
#define DF_IMPORT_OPTION(kind, Type, field, initial, ...) Type field = initial;
#include "dropforge/Options.def"
};

struct CompileOptions : ImportOptions {
#define DF_COMPILE_OPTION(kind, Type, field, initial, ...) Type field = initial;
#include "dropforge/Options.def"
};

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

} // namespace dropforge

#endif
