// Stacks of recurrent layers. A forward call's buffers are the input, the first states and three
// weights for each layer, and then the output and the last states. A gradient's are the input, the
// first states, the output and the results' gradients, and then a gradient for each forward input.

#include "runtime/CUDA/Routines.h"
#include "runtime/Failure.h"

#include <map>

namespace dropforge::runtime::cuda {
namespace {

struct Sizes {
  explicit Sizes(const Call &call)
      : steps(narrow(call["input"][0])), batch(narrow(call["input"][1])),
        features(narrow(call["input"][2])), layers(narrow(call["stack"][0])),
        directions(narrow(call["stack"][1])), hidden(narrow(call["stack"][2])),
        states(call.has("lstm") ? 2 : 1), gates(call.has("lstm")  ? std::vector{0, 3, 1, 2}
                                                : call.has("gru") ? std::vector{1, 0, 2}
                                                                  : std::vector{0}) {}

  static int narrow(int64_t size) {
    if (size > INT32_MAX)
      fail(DF_RUN_FAILED, "a size of ", size, " is too large for cuDNN");
    return int(size);
  }

  int steps, batch, features, layers, directions, hidden, states;
  /// cuDNN's number for each of ONNX's gates.
  std::vector<int> gates;
};

class Recurrent : public Routines {
public:
  Recurrent(Stream &stream, std::optional<Dropout> &dropout) : stream(stream), dropout(dropout) {
    // Without states, this initialises nothing.
    cudnn().cudnnSetDropoutDescriptor(noDropout, stream.getCudnn(), 0.0F, nullptr, 0, 0);
  }

  void queue(const Call &call) override {
    Sizes sizes(call);
    describe(call, sizes);
    Site &site = sites[call["site"][0]];
    if (call.getRoutine() == "cudnn_rnn")
      queueForward(call, sizes, site);
    else
      queueBackward(call, sizes, site);
  }

private:
  /// What a forward call leaves for its gradient.
  struct Site {
    Block weights, reserve;
  };

  /// The hidden state, and an LSTM's cell or null, from the buffer `first` on.
  static std::pair<void *, void *> getStates(const Call &call, const Sizes &sizes, size_t first) {
    return {call.buffers[first], sizes.states == 2 ? call.buffers[first + 1] : nullptr};
  }

  void describe(const Call &call, const Sizes &sizes) {
    cudnnDataType_t type = call.getCudnnType();
    cudnnRNNMode_t cell = call.has("lstm")   ? CUDNN_LSTM
                          : call.has("gru")  ? CUDNN_GRU
                          : call.has("relu") ? CUDNN_RNN_RELU
                                             : CUDNN_RNN_TANH;
    // The default would let float32 be rounded to TF32.
    bool isExact = type == CUDNN_DATA_FLOAT && !call.has("tf32");
    cudnn().cudnnSetRNNDescriptor_v8(
        network, CUDNN_RNN_ALGO_STANDARD, cell, CUDNN_RNN_DOUBLE_BIAS,
        sizes.directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT,
        type, type == CUDNN_DATA_DOUBLE ? type : CUDNN_DATA_FLOAT,
        isExact ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH, sizes.features, sizes.hidden, sizes.hidden,
        sizes.layers,
        dropout && call.has("ratio") ? dropout->describe(call)
                                     : cudnnDropoutDescriptor_t(noDropout),
        CUDNN_RNN_PADDED_IO_DISABLED);
    cudnn().cudnnGetRNNWeightSpaceSize(stream.getCudnn(), network, &weightBytes);
    if (sizes.batch == 0)
      return;

    lengths.assign(sizes.batch, sizes.steps);
    stream.fill(stream.grow(lengthsOnDevice, lengths.size() * sizeof(int32_t)), sizes.steps,
                lengths.size());
    auto describeSequence = [&](cudnnRNNDataDescriptor_t sequence, int width) {
      cudnn().cudnnSetRNNDataDescriptor(sequence, type, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
                                        sizes.steps, sizes.batch, width, lengths.data(), nullptr);
    };
    describeSequence(input, sizes.features);
    describeSequence(output, sizes.directions * sizes.hidden);
    std::array shape = {sizes.layers * sizes.directions, sizes.batch, sizes.hidden},
               strides = {Sizes::narrow(int64_t(sizes.batch) * sizes.hidden), sizes.hidden, 1};
    cudnn().cudnnSetTensorNdDescriptor(state, type, 3, shape.data(), strides.data());
    // cuDNN drops nothing in its inference mode.
    mode = call.has("keeps_reserve") || call.has("ratio") ? CUDNN_FWD_MODE_TRAINING
                                                          : CUDNN_FWD_MODE_INFERENCE;
    cudnn().cudnnGetRNNTempSpaceSizes(stream.getCudnn(), network, mode, input, &workspaceBytes,
                                      &reserveBytes);
  }

  /// Visits each gate's matrices and biases: in cuDNN's `space`, whose layout only cuDNN knows, and
  /// in the last three buffers for each layer before `end`.
  void forEachPiece(const Call &call, const Sizes &sizes, void *space, size_t end, auto visit) {
    int64_t gates = std::ssize(sizes.gates), hidden = sizes.hidden;
    for (int part = 0; part < sizes.layers * sizes.directions; ++part) {
      int layer = part / sizes.directions, direction = part % sizes.directions;
      size_t first = end - size_t(3) * (sizes.layers - layer);
      for (int piece = 0; piece < 2 * gates; ++piece) {
        int64_t isRecurrent = piece / gates, gate = piece % gates;
        int64_t width = isRecurrent ? hidden
                        : layer > 0 ? sizes.directions * hidden
                                    : sizes.features;
        void *matrix = nullptr, *bias = nullptr;
        cudnn().cudnnGetRNNWeightParams(stream.getCudnn(), network, part, weightBytes, space,
                                        int(isRecurrent * gates + sizes.gates[gate]), matrixShape,
                                        &matrix, biasShape, &bias);
        visit(matrix,
              call.getElement(first + isRecurrent, (direction * gates + gate) * hidden * width),
              hidden * width * call.getElementSize());
        visit(bias, call.getElement(first + 2, (2 * gates * direction + piece) * hidden),
              hidden * call.getElementSize());
      }
    }
  }

  void queueForward(const Call &call, const Sizes &sizes, Site &site) {
    if (sizes.batch == 0)
      return;
    size_t results = call.buffers.size() - 1 - sizes.states;
    void *weights = stream.grow(site.weights, weightBytes);
    stream.clear(weights, weightBytes);
    forEachPiece(call, sizes, weights, results, [&](void *theirs, void *ours, size_t bytes) {
      stream.copyWithin(theirs, ours, bytes);
    });
    auto [hx, cx] = getStates(call, sizes, 1);
    auto [hy, cy] = getStates(call, sizes, results + 1);
    cudnn().cudnnRNNForward(
        stream.getCudnn(), network, mode, getLengths(), input, call.buffers[0], output,
        call.buffers[results], state, hx, hy, state, cx, cy, weightBytes, weights, workspaceBytes,
        stream.getWorkspace(workspaceBytes), reserveBytes, stream.grow(site.reserve, reserveBytes));
  }

  void queueBackward(const Call &call, const Sizes &sizes, const Site &site) {
    // cuDNN can only add to the weights' gradients.
    void *sums = stream.grow(gradients, weightBytes);
    stream.clear(sums, weightBytes);
    if (sizes.batch > 0) {
      size_t y = 1 + sizes.states, dx = 2 * y + 1;
      auto [hx, cx] = getStates(call, sizes, 1);
      auto [dhy, dcy] = getStates(call, sizes, y + 2);
      auto [dhx, dcx] = getStates(call, sizes, dx + 1);
      void *workspace = stream.getWorkspace(workspaceBytes), *reserve = site.reserve.getData();
      cudnn().cudnnRNNBackwardData_v8(
          stream.getCudnn(), network, getLengths(), output, call.buffers[y], call.buffers[y + 1],
          input, call.buffers[dx], state, hx, dhy, dhx, state, cx, dcy, dcx, weightBytes,
          site.weights.getData(), workspaceBytes, workspace, reserveBytes, reserve);
      cudnn().cudnnRNNBackwardWeights_v8(stream.getCudnn(), network, CUDNN_WGRAD_MODE_ADD,
                                         getLengths(), input, call.buffers[0], state, hx, output,
                                         call.buffers[y], weightBytes, sums, workspaceBytes,
                                         workspace, reserveBytes, reserve);
    }
    forEachPiece(
        call, sizes, sums, call.buffers.size(),
        [&](void *theirs, void *ours, size_t bytes) { stream.copyWithin(ours, theirs, bytes); });
  }

  const int32_t *getLengths() const { return static_cast<int32_t *>(lengthsOnDevice.getData()); }

  static Owned<cudnnTensorDescriptor_t> makeTensor() {
    return {cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor};
  }
  static Owned<cudnnRNNDataDescriptor_t> makeSequence() {
    return {cudnn().cudnnCreateRNNDataDescriptor, cudnn().cudnnDestroyRNNDataDescriptor};
  }

  Stream &stream;
  std::optional<Dropout> &dropout;
  std::map<int64_t, Site> sites;
  Owned<cudnnDropoutDescriptor_t> noDropout = {cudnn().cudnnCreateDropoutDescriptor,
                                               cudnn().cudnnDestroyDropoutDescriptor};

  // Of the current call.
  Owned<cudnnRNNDescriptor_t> network = {cudnn().cudnnCreateRNNDescriptor,
                                         cudnn().cudnnDestroyRNNDescriptor};
  Owned<cudnnRNNDataDescriptor_t> input = makeSequence(), output = makeSequence();
  Owned<cudnnTensorDescriptor_t> state = makeTensor(), matrixShape = makeTensor(),
                                 biasShape = makeTensor();
  cudnnForwardMode_t mode = CUDNN_FWD_MODE_INFERENCE;
  size_t weightBytes = 0, workspaceBytes = 0, reserveBytes = 0;
  std::vector<int32_t> lengths;
  Block lengthsOnDevice, gradients;
};

} // namespace

std::unique_ptr<Routines> makeRecurrent(Stream &stream, std::optional<Dropout> &dropout) {
  return std::make_unique<Recurrent>(stream, dropout);
}

} // namespace dropforge::runtime::cuda
