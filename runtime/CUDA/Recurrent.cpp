// Stacks of recurrent layers and their gradients, by cuDNN.
//
// cuDNN wants all of a stack's weights in one buffer, its weight space, whose layout only it knows.
// So a forward call first copies each gate's matrices and biases from ONNX's layout into that
// space, and a gradient call copies the weights' gradients back out in the same way.

#include "runtime/CUDA/Routines.h"
#include "runtime/Failure.h"

#include <map>

namespace dropforge::runtime::cuda {
namespace {

int narrow(int64_t size) {
  if (size > INT32_MAX)
    fail(DF_RUN_FAILED, "a size of ", size, " is too large for cuDNN");
  return int(size);
}

cudnnRNNMode_t getCudnnCell(int64_t cell) {
  return cell == DF_CELL_LSTM   ? CUDNN_LSTM
         : cell == DF_CELL_GRU  ? CUDNN_GRU
         : cell == DF_CELL_RELU ? CUDNN_RNN_RELU
                                : CUDNN_RNN_TANH;
}

/// cuDNN's number for each of a cell's gates, in ONNX's order of the gates.
std::span<const int> getCudnnGates(int64_t cell) {
  static constexpr std::array lstm = {0, 3, 1, 2};
  static constexpr std::array gru = {1, 0, 2};
  static constexpr std::array plain = {0};
  if (cell == DF_CELL_LSTM)
    return lstm;
  if (cell == DF_CELL_GRU)
    return gru;
  return plain;
}

class Recurrent : public RoutineFamily<DfRnnCall> {
public:
  Recurrent(Stream &stream, DropoutStates *dropoutStates)
      : stream(stream), dropoutStates(dropoutStates) {
    // With no buffer of states, cuDNN skips the slow seeding.
    cudnn().cudnnSetDropoutDescriptor(noDropout, stream.getCudnn(), 0.0F, nullptr, 0, 0);
  }

  void queue(DfRoutine routine, const DfRnnCall &call) override {
    describeNetwork(call);
    if (call.batch > 0)
      describeData(call);
    if (routine == DF_RNN)
      queueForward(call, sites[call.site]);
    else
      queueBackward(call, sites[call.site]);
  }

private:
  /// What a forward call leaves for its gradient.
  struct Site {
    Block weightSpace, reserve;
  };

  /// Sets `network` and `weightBytes`.
  void describeNetwork(const DfRnnCall &call) {
    cudnnDataType_t type = ElementType(call.element_type).forCudnn();
    // The default math would let cuDNN round float32 to TF32.
    bool isExact = type == CUDNN_DATA_FLOAT && !call.allow_tf32;
    cudnnDropoutDescriptor_t dropout =
        call.dropout_ratio > 0 ? dropoutStates->describe(float(call.dropout_ratio), call.seed)
                               : cudnnDropoutDescriptor_t(noDropout);
    cudnn().cudnnSetRNNDescriptor_v8(
        network, CUDNN_RNN_ALGO_STANDARD, getCudnnCell(call.cell), CUDNN_RNN_DOUBLE_BIAS,
        call.directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, type,
        type == CUDNN_DATA_DOUBLE ? type : CUDNN_DATA_FLOAT,
        isExact ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH, narrow(call.features), narrow(call.hidden),
        narrow(call.hidden), narrow(call.layer_count), dropout, CUDNN_RNN_PADDED_IO_DISABLED);
    cudnn().cudnnGetRNNWeightSpaceSize(stream.getCudnn(), network, &weightBytes);
  }

  /// Sets the descriptors of the sequences and the states, the mode, and the scratch sizes.
  void describeData(const DfRnnCall &call) {
    cudnnDataType_t type = ElementType(call.element_type).forCudnn();
    int steps = narrow(call.steps), batch = narrow(call.batch), hidden = narrow(call.hidden);
    // cuDNN wants each sequence's length both on the host and on the device.
    lengths.assign(batch, steps);
    stream.fill(stream.grow(lengthsOnDevice, lengths.size() * sizeof(int32_t)), steps,
                lengths.size());
    auto describeSequence = [&](cudnnRNNDataDescriptor_t sequence, int64_t width) {
      cudnn().cudnnSetRNNDataDescriptor(sequence, type, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
                                        steps, batch, narrow(width), lengths.data(), nullptr);
    };
    describeSequence(input, call.features);
    describeSequence(output, call.directions * hidden);
    std::array shape = {narrow(call.layer_count * call.directions), batch, hidden},
               strides = {narrow(call.batch * hidden), hidden, 1};
    cudnn().cudnnSetTensorNdDescriptor(state, type, 3, shape.data(), strides.data());
    // cuDNN applies no dropout in its inference mode.
    mode = call.keeps_reserve || call.dropout_ratio > 0 ? CUDNN_FWD_MODE_TRAINING
                                                        : CUDNN_FWD_MODE_INFERENCE;
    cudnn().cudnnGetRNNTempSpaceSizes(stream.getCudnn(), network, mode, input, &workspaceBytes,
                                      &reserveBytes);
  }

  /// Calls `visit` on each gate's matrices and biases, with their address in `weightSpace`, their
  /// address in `layers`, and their size in bytes.
  ///
  /// cuDNN calls one direction of one layer a pseudo-layer. That has two linear maps for each gate:
  /// first all those of the input, which are ONNX's W, and then all recurrent ones, which are R.
  void forEachWeight(const DfRnnCall &call, void *weightSpace, const DfRnnLayer *layers,
                     auto visit) {
    ElementType type(call.element_type);
    std::span<const int> cudnnGates = getCudnnGates(call.cell);
    int64_t gates = std::ssize(cudnnGates), hidden = call.hidden;
    for (int pseudoLayer = 0; pseudoLayer < call.layer_count * call.directions; ++pseudoLayer) {
      int64_t layer = pseudoLayer / call.directions, direction = pseudoLayer % call.directions;
      for (int64_t map = 0; map < 2 * gates; ++map) {
        int64_t isRecurrent = map / gates, gate = map % gates;
        int64_t width = isRecurrent ? hidden : layer > 0 ? call.directions * hidden : call.features;
        void *matrix = nullptr, *bias = nullptr;
        cudnn().cudnnGetRNNWeightParams(stream.getCudnn(), network, pseudoLayer, weightBytes,
                                        weightSpace, int(isRecurrent * gates + cudnnGates[gate]),
                                        matrixShape, &matrix, biasShape, &bias);
        void *matrices = isRecurrent ? layers[layer].recurrence : layers[layer].weights;
        visit(matrix, type.advance(matrices, (direction * gates + gate) * hidden * width),
              hidden * width * type.getBytes());
        visit(bias, type.advance(layers[layer].biases, (2 * gates * direction + map) * hidden),
              hidden * type.getBytes());
      }
    }
  }

  void queueForward(const DfRnnCall &call, Site &site) {
    if (call.batch == 0)
      return;
    void *weightSpace = stream.grow(site.weightSpace, weightBytes);
    stream.clear(weightSpace, weightBytes);
    forEachWeight(call, weightSpace, call.layers, [&](void *inCudnn, void *inOnnx, size_t bytes) {
      stream.copyWithin(inCudnn, inOnnx, bytes);
    });
    cudnn().cudnnRNNForward(stream.getCudnn(), network, mode, getLengths(), input, call.input,
                            output, call.output, state, call.initial_hidden, call.final_hidden,
                            state, call.initial_cell, call.final_cell, weightBytes, weightSpace,
                            workspaceBytes, stream.getWorkspace(workspaceBytes), reserveBytes,
                            stream.grow(site.reserve, reserveBytes));
  }

  void queueBackward(const DfRnnCall &call, const Site &site) {
    // cuDNN can only add to the weights' gradients, so they start as zeros.
    void *gradients = stream.grow(gradientSpace, weightBytes);
    stream.clear(gradients, weightBytes);
    if (call.batch > 0) {
      void *workspace = stream.getWorkspace(workspaceBytes), *reserve = site.reserve.getData();
      cudnn().cudnnRNNBackwardData_v8(
          stream.getCudnn(), network, getLengths(), output, call.output, call.output_gradient,
          input, call.input_gradient, state, call.initial_hidden, call.final_hidden_gradient,
          call.initial_hidden_gradient, state, call.initial_cell, call.final_cell_gradient,
          call.initial_cell_gradient, weightBytes, site.weightSpace.getData(), workspaceBytes,
          workspace, reserveBytes, reserve);
      cudnn().cudnnRNNBackwardWeights_v8(
          stream.getCudnn(), network, CUDNN_WGRAD_MODE_ADD, getLengths(), input, call.input, state,
          call.initial_hidden, output, call.output, weightBytes, gradients, workspaceBytes,
          workspace, reserveBytes, reserve);
    }
    forEachWeight(call, gradients, call.layer_gradients,
                  [&](void *inCudnn, void *inOnnx, size_t bytes) {
                    stream.copyWithin(inOnnx, inCudnn, bytes);
                  });
  }

  const int32_t *getLengths() const { return static_cast<int32_t *>(lengthsOnDevice.getData()); }

  static Owned<cudnnTensorDescriptor_t> makeTensor() {
    return {cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor};
  }
  static Owned<cudnnRNNDataDescriptor_t> makeSequence() {
    return {cudnn().cudnnCreateRNNDataDescriptor, cudnn().cudnnDestroyRNNDataDescriptor};
  }

  Stream &stream;
  DropoutStates *dropoutStates;
  std::map<int64_t, Site> sites;
  Owned<cudnnDropoutDescriptor_t> noDropout = {cudnn().cudnnCreateDropoutDescriptor,
                                               cudnn().cudnnDestroyDropoutDescriptor};

  // The members below describe the current call. They are kept so that a call allocates nothing.
  Owned<cudnnRNNDescriptor_t> network = {cudnn().cudnnCreateRNNDescriptor,
                                         cudnn().cudnnDestroyRNNDescriptor};
  Owned<cudnnRNNDataDescriptor_t> input = makeSequence(), output = makeSequence();
  Owned<cudnnTensorDescriptor_t> state = makeTensor(), matrixShape = makeTensor(),
                                 biasShape = makeTensor();
  cudnnForwardMode_t mode = CUDNN_FWD_MODE_INFERENCE;
  size_t weightBytes = 0, workspaceBytes = 0, reserveBytes = 0;
  std::vector<int32_t> lengths;
  Block lengthsOnDevice, gradientSpace;
};

} // namespace

std::unique_ptr<RoutineFamily<DfRnnCall>> makeRecurrent(Stream &stream, DropoutStates *states) {
  return std::make_unique<Recurrent>(stream, states);
}

} // namespace dropforge::runtime::cuda
