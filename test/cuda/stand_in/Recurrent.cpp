// The simulated cuDNN's recurrent networks. The real library checks the descriptors.
//
// In cuDNN's terms, a pseudo-layer is one direction of one layer. It has two linear maps for each
// gate, each a matrix and a bias: first all those of the input, and then all those of the state.

#include "test/cuda/stand_in/Cudnn.h"
#include "test/cuda/stand_in/Tape.h"

#include <algorithm>
#include <random>

namespace standin {
namespace {

struct Network {
  size_t getGates() const { return cell == CUDNN_LSTM ? 4 : cell == CUDNN_GRU ? 3 : 1; }
  size_t getWidth(size_t pseudoLayer, size_t linearMap) const {
    return linearMap >= getGates()    ? hidden
           : pseudoLayer < directions ? features
                                      : directions * hidden;
  }
  /// Where a matrix starts in the weight space, with its bias after it. cuDNN does not document
  /// that layout, so here the maps lie in reverse order, with gaps.
  size_t find(size_t pseudoLayer, size_t linearMap) const {
    return (2 * getGates() * (layers * directions - pseudoLayer) - 1 - linearMap) * getSlot();
  }
  size_t getSlot() const { return hidden * (features + 2 * hidden + 1) + 3; }
  size_t countWeights() const { return find(0, 0) + getSlot(); }
  size_t getWeightBytes() const { return countWeights() * DeviceArray::getSize(type); }

  cudnnRNNMode_t cell;
  DeviceArray::Type type;
  size_t features, hidden, layers, directions;
  bool roundsToTf32;
  const Dropout *descriptor;
};

std::map<cudnnRNNDescriptor_t, Network> networks;

EXPORT(cudnnSetRNNDescriptor_v8,
       [](cudnnRNNDescriptor_t network, cudnnRNNAlgo_t algorithm, cudnnRNNMode_t cell,
          cudnnRNNBiasMode_t biases, cudnnDirectionMode_t direction, cudnnRNNInputMode_t input,
          cudnnDataType_t type, cudnnDataType_t precision, cudnnMathType_t math, int features,
          int hidden, int projected, int layers, cudnnDropoutDescriptor_t dropout, uint32_t flags) {
         require(biases == CUDNN_RNN_DOUBLE_BIAS && input == CUDNN_LINEAR_INPUT &&
                     projected == hidden && dropout,
                 "the stand-in lacks this kind of network");
         networks[network] = {cell,
                              toType(type),
                              size_t(features),
                              size_t(hidden),
                              size_t(layers),
                              size_t(direction == CUDNN_BIDIRECTIONAL ? 2 : 1),
                              type == CUDNN_DATA_FLOAT && math != CUDNN_FMA_MATH,
                              reinterpret_cast<Dropout *>(dropout)};
         return REAL(cudnnSetRNNDescriptor_v8)(network, algorithm, cell, biases, direction, input,
                                               type, precision, math, features, hidden, projected,
                                               layers, nullptr, flags);
       });

EXPORT(cudnnGetRNNWeightSpaceSize, [](cudnnHandle_t, cudnnRNNDescriptor_t network, size_t *size) {
  *size = networks.at(network).getWeightBytes();
});

EXPORT(cudnnGetRNNWeightParams,
       [](cudnnHandle_t, cudnnRNNDescriptor_t descriptor, int pseudoLayer, size_t size,
          const void *space, int linearMap, cudnnTensorDescriptor_t, void **matrix,
          cudnnTensorDescriptor_t, void **bias) {
         const Network &network = networks.at(descriptor);
         require(size >= network.getWeightBytes() &&
                     size_t(pseudoLayer) < network.layers * network.directions &&
                     size_t(linearMap) < 2 * network.getGates(),
                 "the network has no such weight");
         size_t bytes = DeviceArray::getSize(network.type);
         char *start = static_cast<char *>(const_cast<void *>(space)) +
                       network.find(pseudoLayer, linearMap ^ isPlanted("swapped_gates")) * bytes;
         *matrix = start;
         *bias = start + network.hidden * network.getWidth(pseudoLayer, linearMap) * bytes;
       });

/// A network with the sizes of one call.
struct Problem : Network {
  Problem(cudnnRNNDescriptor_t network, cudnnRNNDataDescriptor_t input)
      : Network(networks.at(network)), dropout(*descriptor) {
    std::tie(steps, batch) = measure(input, features);
  }

  std::pair<size_t, size_t> measure(cudnnRNNDataDescriptor_t sequence, size_t width) const {
    cudnnDataType_t own = {};
    cudnnRNNDataLayout_t layout = {};
    int length = 0, count = 0, size = 0;
    std::vector<int> lengths(1 << 16);
    double fill = 0;
    require(REAL(cudnnGetRNNDataDescriptor)(sequence, &own, &layout, &length, &count, &size,
                                            int(lengths.size()), lengths.data(), &fill) == 0 &&
                toType(own) == type && size_t(size) == width &&
                layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
            "a sequence does not match the network");
    return {length, count};
  }

  void check(cudnnRNNDataDescriptor_t output, cudnnTensorDescriptor_t state) const {
    std::array<int, 3> sizes = {}, strides = {};
    int rank = 0;
    cudnnDataType_t own = {};
    REAL(cudnnGetTensorNdDescriptor)(state, 3, &own, &rank, sizes.data(), strides.data());
    require(measure(output, directions * hidden) == std::pair(steps, batch) && rank == 3 &&
                sizes == std::array{int(layers * directions), int(batch), int(hidden)} &&
                strides == std::array{int(batch * hidden), int(hidden), 1},
            "the output or a state does not match the input");
  }

  void useScratch(const int *lengths, void *workspace, size_t size) const {
    auto *values = reinterpret_cast<int *>(toHostView(lengths, 4 * batch, 4));
    require(std::count(values, values + batch, steps) == int64_t(batch), "the lengths differ");
    require(size >= getWorkspaceBytes(), "the workspace is too small");
    poison(workspace, size);
  }

  DeviceArray getInput(const void *at) const { return {at, type, steps * batch * features}; }
  DeviceArray getOutput(const void *at) const {
    return {at, type, steps * batch * directions * hidden};
  }
  DeviceArray getWeights(const void *at) const { return {at, type, countWeights()}; }
  size_t countStates() const { return layers * directions * batch * hidden; }
  std::vector<double> readState(const void *at) const {
    return at ? DeviceArray(at, type, countStates()).read() : std::vector<double>(countStates());
  }
  void writeState(void *at, const std::vector<double> &values) const {
    if (at)
      DeviceArray(at, type, countStates()).write(values);
  }

  /// The scratch sizes are not monotonic in the problem's sizes, so a caller must ask for each
  /// call.
  size_t getWorkspaceBytes() const { return 1000 + 64 * (steps % 3) + batch; }
  size_t getReserveBytes() const {
    return 8 * (2 + steps * batch * features + countWeights()) + 8 * (batch % 2);
  }

  Dropout dropout;
  size_t steps = 0, batch = 0;
};

/// The layout of the reserve space. The forward call leaves its seed and its input there, and the
/// data's backward call leaves the weights' gradients.
struct Reserve {
  enum Phase : uint16_t { AfterForward = 0xf0f0, AfterData };

  Reserve(const Problem &problem, const char *at, size_t size)
      : phase(*reinterpret_cast<uint64_t *>(toHostView(at, size, 8))), seed((&phase)[1]),
        input(at + 16, DeviceArray::Double, problem.steps * problem.batch * problem.features),
        gradients(at + 16 + 8 * problem.steps * problem.batch * problem.features,
                  DeviceArray::Double, problem.countWeights()) {
    require(size >= problem.getReserveBytes(), "the reserve is too small");
  }

  uint64_t &phase, &seed;
  DeviceArray input, gradients;
};

/// One forward pass of the network, recorded on a tape.
class ForwardPass {
public:
  ForwardPass(const Problem &problem, const std::vector<double> &input, const void *hx,
              const void *cx, const void *space, double ratio, uint64_t seed)
      : x(tape.record(input)), h0(tape.record(problem.readState(hx))),
        c0(tape.record(problem.readState(cx))),
        weights(tape.record(problem.getWeights(space).read(problem.roundsToTf32))), y(x), h(h0),
        c(c0), problem(problem) {
    require(std::ranges::count(tape.getValues({weights.back()}), 0) == 1,
            "the weights' space was not cleared");
    std::mt19937_64 engine(seed);
    for (size_t layer = 0; layer < problem.layers; ++layer) {
      if (layer > 0 && ratio > 0)
        for (Tape::Number &value : y)
          value = tape.scale(value, problem.dropout.drops(engine()) ? 0 : 1 / (1 - ratio));
      y = runLayer(layer, y);
    }
  }

  Tape tape;
  Tape::Numbers x, h0, c0, weights, y, h, c;

private:
  Tape::Numbers runLayer(size_t layer, const Tape::Numbers &input) {
    size_t hidden = problem.hidden, directions = problem.directions;
    Tape::Numbers output(problem.steps * problem.batch * directions * hidden);
    for (size_t direction = 0; direction < directions; ++direction)
      for (size_t step = 0; step < problem.steps; ++step)
        for (size_t example = 0; example < problem.batch; ++example) {
          size_t pseudoLayer = layer * directions + direction;
          size_t row = (direction ? problem.steps - 1 - step : step) * problem.batch + example;
          size_t state = (pseudoLayer * problem.batch + example) * hidden;
          advance(pseudoLayer, &input[row * problem.getWidth(pseudoLayer, 0)], &h[state],
                  &c[state]);
          std::copy_n(&h[state], hidden, &output[(row * directions + direction) * hidden]);
        }
    return output;
  }

  /// Computes one time step of one example. An LSTM's gates are input, forget, candidate and
  /// output. A GRU's are reset, update and candidate.
  void advance(size_t pseudoLayer, const Tape::Number *input, Tape::Number *state,
               Tape::Number *cell) {
    Tape::Numbers before(state, state + problem.hidden);
    size_t gates = problem.getGates();
    for (size_t unit = 0; unit < problem.hidden; ++unit) {
      auto project = [&](size_t linearMap) {
        size_t width = problem.getWidth(pseudoLayer, linearMap),
               first = problem.find(pseudoLayer, linearMap);
        Tape::Number sum = weights[first + problem.hidden * width + unit];
        for (size_t at = 0; at < width; ++at)
          sum = tape.add(sum, tape.multiply(weights[first + unit * width + at],
                                            linearMap < gates ? input[at] : before[at]));
        return sum;
      };
      auto sum = [&](size_t gate) { return tape.add(project(gate), project(gates + gate)); };
      auto open = [&](size_t gate, Tape::Number value) {
        return tape.multiply(tape.sigmoid(sum(gate)), value);
      };
      if (problem.cell == CUDNN_LSTM) {
        cell[unit] = tape.add(open(0, tape.tanh(sum(2))), open(1, cell[unit]));
        state[unit] = open(3, tape.tanh(cell[unit]));
      } else if (problem.cell == CUDNN_GRU) {
        Tape::Number candidate = tape.tanh(tape.add(project(2), open(0, project(gates + 2))));
        state[unit] =
            tape.add(candidate, open(1, tape.add(before[unit], tape.scale(candidate, -1))));
      } else {
        state[unit] = problem.cell == CUDNN_RNN_RELU ? tape.relu(sum(0)) : tape.tanh(sum(0));
      }
    }
  }

  const Problem &problem;
};

EXPORT(cudnnGetRNNTempSpaceSizes,
       [](cudnnHandle_t, cudnnRNNDescriptor_t network, cudnnForwardMode_t mode,
          cudnnRNNDataDescriptor_t input, size_t *workspace, size_t *reserve) {
         Problem problem(network, input);
         *workspace = problem.getWorkspaceBytes();
         *reserve = mode == CUDNN_FWD_MODE_TRAINING ? problem.getReserveBytes() : 0;
       });

EXPORT(cudnnRNNForward,
       [](cudnnHandle_t handle, cudnnRNNDescriptor_t network, cudnnForwardMode_t mode,
          const int *lengths, cudnnRNNDataDescriptor_t input, const void *x,
          cudnnRNNDataDescriptor_t output, void *y, cudnnTensorDescriptor_t state, const void *hx,
          void *hy, cudnnTensorDescriptor_t, const void *cx, void *cy, size_t, const void *weights,
          size_t workspaceSize, void *workspace, size_t reserveSize, char *reserveSpace) {
         Problem problem(network, input);
         problem.check(output, state);
         log("a network of " + std::to_string(problem.layers) + " layers");
         enqueue(handle->stream, [=] {
           problem.useScratch(lengths, workspace, workspaceSize);
           double ratio = mode == CUDNN_FWD_MODE_TRAINING ? problem.dropout.ratio : 0;
           uint64_t seed = ratio > 0 ? problem.dropout.draw() : 0;
           std::vector<double> values = problem.getInput(x).read(problem.roundsToTf32);
           if (mode == CUDNN_FWD_MODE_TRAINING) {
             Reserve reserve(problem, reserveSpace, reserveSize);
             reserve.phase = Reserve::AfterForward;
             reserve.seed = seed;
             reserve.input.write(values);
           }
           ForwardPass pass(problem, values, hx, cx, weights, ratio, seed);
           problem.getOutput(y).write(pass.tape.getValues(pass.y));
           problem.writeState(hy, pass.tape.getValues(pass.h));
           problem.writeState(cy, pass.tape.getValues(pass.c));
         });
       });

EXPORT(cudnnRNNBackwardData_v8,
       [](cudnnHandle_t handle, cudnnRNNDescriptor_t network, const int *lengths,
          cudnnRNNDataDescriptor_t output, const void *y, const void *dy,
          cudnnRNNDataDescriptor_t input, void *dx, cudnnTensorDescriptor_t state, const void *hx,
          const void *dhy, void *dhx, cudnnTensorDescriptor_t, const void *cx, const void *dcy,
          void *dcx, size_t, const void *weights, size_t workspaceSize, void *workspace,
          size_t reserveSize, char *reserveSpace) {
         Problem problem(network, input);
         problem.check(output, state);
         enqueue(handle->stream, [=] {
           problem.useScratch(lengths, workspace, workspaceSize);
           Reserve reserve(problem, reserveSpace, reserveSize);
           require(reserve.phase == Reserve::AfterForward, "the reserve is not a forward call's");
           ForwardPass pass(problem, reserve.input.read(), hx, cx, weights, problem.dropout.ratio,
                            reserve.seed);
           require(std::ranges::equal(problem.getOutput(y).read(), pass.tape.getValues(pass.y),
                                      [](double a, double b) {
                                        return !(std::abs(a - b) > 1e-3 * (1 + std::abs(b)));
                                      }),
                   "the output is not the forward call's");
           pass.tape.addGradients(pass.y, problem.getOutput(dy).read());
           pass.tape.addGradients(pass.h, problem.readState(dhy));
           pass.tape.addGradients(pass.c, problem.readState(dcy));
           pass.tape.backpropagate();
           problem.getInput(dx).write(pass.tape.getGradients(pass.x));
           problem.writeState(dhx, pass.tape.getGradients(pass.h0));
           problem.writeState(dcx, pass.tape.getGradients(pass.c0));
           reserve.gradients.write(pass.tape.getGradients(pass.weights));
           reserve.phase = Reserve::AfterData;
         });
       });

EXPORT(cudnnRNNBackwardWeights_v8,
       [](cudnnHandle_t handle, cudnnRNNDescriptor_t network, cudnnWgradMode_t mode,
          const int *lengths, cudnnRNNDataDescriptor_t input, const void *x,
          cudnnTensorDescriptor_t state, const void *, cudnnRNNDataDescriptor_t output,
          const void *, size_t, void *gradients, size_t workspaceSize, void *workspace,
          size_t reserveSize, char *reserveSpace) {
         Problem problem(network, input);
         problem.check(output, state);
         require(mode == CUDNN_WGRAD_MODE_ADD, "cuDNN can only add to the weights' gradients");
         enqueue(handle->stream, [=] {
           problem.useScratch(lengths, workspace, workspaceSize);
           Reserve reserve(problem, reserveSpace, reserveSize);
           require(reserve.phase == Reserve::AfterData, "the data's gradient must come first");
           require(std::ranges::equal(problem.getInput(x).read(problem.roundsToTf32),
                                      reserve.input.read(),
                                      [](double a, double b) { return a == b || std::isnan(b); }),
                   "the input is not the forward call's");
           std::vector<double> sums = problem.getWeights(gradients).read();
           std::ranges::transform(sums, reserve.gradients.read(), sums.begin(), std::plus());
           problem.getWeights(gradients).write(sums);
         });
       });

} // namespace
} // namespace standin
