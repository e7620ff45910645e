#include "runtime/Loader/Migration.h"

#include "runtime/Failure.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace dropforge::runtime {
namespace {

/// Where a named parameter's integers are in a call's list of values.
struct Parameter {
  /// A parameter that the call lacks reads as 0, which is how the old formats spell "false".
  int64_t get(const int64_t *values, size_t index = 0) const {
    return index < count ? values[offset + index] : 0;
  }
  double getFloat(const int64_t *values) const { return std::bit_cast<double>(get(values)); }
  template <size_t Size>
  void copy(const int64_t *values, int64_t (&field)[Size]) const {
    std::copy_n(values + offset, std::min(count, Size), field);
  }
  bool exists() const { return count > 0; }

  size_t offset = 0, count = 0;
};

Parameter find(const DfLaunchInfo &launch, std::string_view name) {
  size_t offset = 0;
  for (const DfParameterInfo *parameter : std::span(launch.parameters, launch.parameter_count)) {
    if (parameter->name == name)
      return {offset, size_t(parameter->count)};
    offset += parameter->count;
  }
  return {};
}

/// The buffers are lhs, rhs, an optional bias, and the result.
Migration::Translator translateMatMul(const DfLaunchInfo &launch) {
  Parameter type = find(launch, "type"), tf32 = find(launch, "tf32"), sizes = find(launch, "sizes"),
            transposed = find(launch, "transposed");
  DfActivation activation = find(launch, "relu").exists()        ? DF_RELU
                            : find(launch, "gelu_tanh").exists() ? DF_GELU_TANH
                                                                 : DF_NO_ACTIVATION;
  bool hasBias = launch.buffer_count == 4;
  return [=](void *const *buffers, const int64_t *values) {
    return DfMatMulCall{.lhs = buffers[0],
                        .rhs = buffers[1],
                        .bias = hasBias ? buffers[2] : nullptr,
                        .result = buffers[hasBias ? 3 : 2],
                        .element_type = type.get(values),
                        .allow_tf32 = tf32.get(values),
                        .batches = sizes.get(values, 0),
                        .m = sizes.get(values, 1),
                        .n = sizes.get(values, 2),
                        .k = sizes.get(values, 3),
                        .transpose_lhs = transposed.get(values, 0),
                        .transpose_rhs = transposed.get(values, 1),
                        .activation = activation,
                        .residual = nullptr,
                        .lhs_strides = {},
                        .rhs_strides = {}};
  };
}

/// The buffers are the two that the routine reads, and then the one that it writes.
Migration::Translator translateConv(const DfLaunchInfo &launch) {
  Parameter type = find(launch, "type"), tf32 = find(launch, "tf32"), input = find(launch, "image"),
            filter = find(launch, "filter"), output = find(launch, "windows"),
            stride = find(launch, "stride"), dilation = find(launch, "dilation"),
            low = find(launch, "low"), high = find(launch, "high");
  size_t inputAt = 0, filterAt = 1, outputAt = 2;
  if (launch.routine == DF_CONV_TRANSPOSE)
    std::swap(inputAt, outputAt);
  else if (launch.routine == DF_FILTER_GRADIENT)
    std::swap(filterAt, outputAt);
  return [=](void *const *buffers, const int64_t *values) {
    DfConvCall call = {};
    call.input = buffers[inputAt];
    call.filter = buffers[filterAt];
    call.output = buffers[outputAt];
    call.element_type = type.get(values);
    call.allow_tf32 = tf32.get(values);
    call.spatial_rank = int64_t(stride.count);
    input.copy(values, call.input_shape);
    filter.copy(values, call.filter_shape);
    output.copy(values, call.output_shape);
    stride.copy(values, call.stride);
    dilation.copy(values, call.dilation);
    low.copy(values, call.pad_low);
    high.copy(values, call.pad_high);
    return call;
  };
}

/// The buffers are (input, output), or for the gradient (output gradient, output, input gradient).
Migration::Translator translateSoftmax(const DfLaunchInfo &launch) {
  Parameter type = find(launch, "type"), rows = find(launch, "rows"), log = find(launch, "log");
  bool isGradient = launch.routine == DF_SOFTMAX_GRADIENT;
  return [=](void *const *buffers, const int64_t *values) {
    return DfSoftmaxCall{.input = isGradient ? nullptr : buffers[0],
                         .output = buffers[1],
                         .output_gradient = isGradient ? buffers[0] : nullptr,
                         .input_gradient = isGradient ? buffers[2] : nullptr,
                         .element_type = type.get(values),
                         .rows = rows.get(values, 0),
                         .columns = rows.get(values, 1),
                         .is_log = log.get(values)};
  };
}

/// The buffers are (input, output, reserve), or for the gradient (input, reserve, output).
Migration::Translator translateDropout(const DfLaunchInfo &launch) {
  Parameter type = find(launch, "type"), count = find(launch, "count"),
            ratio = find(launch, "ratio"), seed = find(launch, "seed");
  bool isGradient = launch.routine == DF_DROPOUT_GRADIENT;
  return [=](void *const *buffers, const int64_t *values) {
    return DfDropoutCall{.input = buffers[0],
                         .output = buffers[isGradient ? 2 : 1],
                         .reserve = buffers[isGradient ? 1 : 2],
                         .element_type = type.get(values),
                         .count = count.get(values),
                         .ratio = ratio.getFloat(values),
                         .seed = uint64_t(seed.get(values))};
  };
}

/// The forward call's buffers are the input, the initial states, three for each layer, the output
/// and the final states. The gradient's are the input, the initial states, the output, a gradient
/// for each result of the forward call, and one for each of its operands.
Migration::Translator translateRnn(const DfLaunchInfo &launch) {
  Parameter type = find(launch, "type"), tf32 = find(launch, "tf32"), input = find(launch, "input"),
            stack = find(launch, "stack"), site = find(launch, "site"),
            keepsReserve = find(launch, "keeps_reserve"), ratio = find(launch, "ratio"),
            seed = find(launch, "seed");
  DfCell cell = find(launch, "lstm").exists()   ? DF_CELL_LSTM
                : find(launch, "gru").exists()  ? DF_CELL_GRU
                : find(launch, "relu").exists() ? DF_CELL_RELU
                                                : DF_CELL_TANH;
  bool isGradient = launch.routine == DF_RNN_GRADIENT;
  return [=](void *const *buffers, const int64_t *values) {
    DfRnnCall call = {};
    call.element_type = type.get(values);
    call.allow_tf32 = tf32.get(values);
    call.cell = cell;
    call.steps = input.get(values, 0);
    call.batch = input.get(values, 1);
    call.features = input.get(values, 2);
    call.layer_count = stack.get(values, 0);
    call.directions = stack.get(values, 1);
    call.hidden = stack.get(values, 2);
    call.site = site.get(values);
    call.keeps_reserve = keepsReserve.get(values);
    call.dropout_ratio = ratio.getFloat(values);
    call.seed = uint64_t(seed.get(values));

    auto takeWithStates = [&](auto &sequence, auto &hiddenState, auto &cellState) {
      sequence = *buffers++;
      hiddenState = *buffers++;
      if (cell == DF_CELL_LSTM)
        cellState = *buffers++;
    };
    auto takeLayers = [&](const DfRnnLayer *&layers) {
      layers = reinterpret_cast<const DfRnnLayer *>(buffers);
      buffers += 3 * call.layer_count;
    };
    takeWithStates(call.input, call.initial_hidden, call.initial_cell);
    if (isGradient) {
      call.output = *buffers++;
      takeWithStates(call.output_gradient, call.final_hidden_gradient, call.final_cell_gradient);
      takeWithStates(call.input_gradient, call.initial_hidden_gradient, call.initial_cell_gradient);
      takeLayers(call.layer_gradients);
    } else {
      takeLayers(call.layers);
      takeWithStates(call.output, call.final_hidden, call.final_cell);
    }
    return call;
  };
}

struct OldRoutine {
  std::string_view name;
  DfRoutine routine;
  Migration::Translator (*makeTranslator)(const DfLaunchInfo &);
};

constexpr std::array<OldRoutine, 10> oldRoutines = {{
    {"cublaslt_matmul", DF_MATMUL, translateMatMul},
    {"cudnn_conv", DF_CONV, translateConv},
    {"cudnn_conv_transpose", DF_CONV_TRANSPOSE, translateConv},
    {"cudnn_filter_gradient", DF_FILTER_GRADIENT, translateConv},
    {"cudnn_softmax", DF_SOFTMAX, translateSoftmax},
    {"cudnn_softmax_gradient", DF_SOFTMAX_GRADIENT, translateSoftmax},
    {"cudnn_dropout", DF_DROPOUT, translateDropout},
    {"cudnn_dropout_gradient", DF_DROPOUT_GRADIENT, translateDropout},
    {"cudnn_rnn", DF_RNN, translateRnn},
    {"cudnn_rnn_gradient", DF_RNN_GRADIENT, translateRnn},
}};

/// Fills in the fields of format 1.2 for a library call, which is a launch that has parameters.
Migration::Translator migrateLibraryCall(DfLaunchInfo &launch) {
  const auto *found =
      std::ranges::find(oldRoutines, std::string_view(launch.kernel), &OldRoutine::name);
  if (found == oldRoutines.end())
    fail(DF_INVALID_MODULE, "the module calls an unknown library routine, ", quote(launch.kernel));
  launch.routine = found->routine;
  launch.uses_dropout_states = find(launch, "ratio").exists();
  return found->makeTranslator(launch);
}

} // namespace

Migration::Migration(const DfDescriptor &old)
    : launches(old.launch_count), translators(old.launch_count) {
  std::memcpy(&descriptor, &old,
              std::clamp(size_t(old.size), offsetof(DfDescriptor, state_count), sizeof descriptor));
  if (old.training && !descriptor.export_info) {
    frozen.reserve(old.training->replaced_count);
    for (const DfTensorInfo *weight :
         std::span(old.training->replaced, old.training->replaced_count))
      frozenPointers.push_back(
          &frozen.emplace_back(DfFrozenInfo{weight, /*is_replaced=*/1, nullptr}));
    exportInfo.frozen_count = std::ssize(frozen);
    exportInfo.frozen = frozenPointers.data();
    descriptor.export_info = &exportInfo;
  }
  if (old.abi_minor >= 2)
    return;
  bool hasCheckKinds = old.abi_minor >= 1;
  size_t storedBytes =
      hasCheckKinds ? offsetof(DfLaunchInfo, routine) : offsetof(DfLaunchInfo, check_kinds);
  // No check of format 1.0 tests for finiteness, so one list serves all of its launches.
  if (!hasCheckKinds)
    for (const DfLaunchInfo *launch : std::span(old.launches, old.launch_count))
      if (launch->check_count > std::ssize(checkKindsOfFormat10))
        checkKindsOfFormat10.resize(launch->check_count, DF_CHECK_VALID);

  for (size_t index = 0; index < launches.size(); ++index) {
    DfLaunchInfo &launch = launches[index];
    std::memcpy(&launch, old.launches[index], storedBytes);
    if (!hasCheckKinds)
      launch.check_kinds = checkKindsOfFormat10.data();
    if (launch.parameter_count > 0) {
      translators[index] = migrateLibraryCall(launch);
    } else if (*old.ptx) {
      // The old formats fixed every GPU kernel's block at four warps, each of which runs a task.
      launch.threads_per_block = 128;
      launch.tasks_per_block = 4;
    }
    launchPointers.push_back(&launch);
  }
  descriptor.launches = launchPointers.data();
}

} // namespace dropforge::runtime
