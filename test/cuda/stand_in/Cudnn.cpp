// The simulated cuDNN's handle, softmax and dropout, and the stand-in's entry point.

#include "test/cuda/stand_in/Cudnn.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <span>

#include <dlfcn.h>

namespace standin {

void *findInCudnn(const char *name) {
  static const char *other = std::getenv("STAND_IN_REAL_CUDNN");
  static void *library = dlopen(STAND_IN_KERNEL_LOADER, RTLD_NOW | RTLD_LOCAL)
                             ? dlopen(other ? other : STAND_IN_CUDNN, RTLD_NOW | RTLD_LOCAL)
                             : nullptr;
  return library ? dlsym(library, name) : nullptr;
}

namespace {

/// The simulated cuDNN is always the one for the simulated driver.
size_t getCudaVersion() { return getDriverVersion(); }
const bool exportsVersion =
    (getFunctions()["cudnnGetCudartVersion"] = reinterpret_cast<void *>(getCudaVersion));

EXPORT(cudnnCreate, [](cudnnHandle_t *handle) { *handle = new cudnnContext; });
EXPORT(cudnnDestroy, [](cudnnHandle_t handle) { delete handle; });
EXPORT(cudnnSetStream, [](cudnnHandle_t handle, CUstream stream) {
  handle->stream = isPlanted("default_stream") ? nullptr : stream;
});
EXPORT(cudnnGetStream, [](cudnnHandle_t handle, CUstream *stream) { *stream = handle->stream; });

/// What a tensor descriptor says. `length` is the number of elements in one image.
struct Tensor {
  explicit Tensor(cudnnTensorDescriptor_t descriptor) {
    std::array<int, 4> sizes = {}, strides = {};
    int rank = 0;
    cudnnDataType_t own = {};
    require(REAL(cudnnGetTensorNdDescriptor)(descriptor, 4, &own, &rank, sizes.data(),
                                             strides.data()) == 0 &&
                rank == 4,
            "the tensor's descriptor is not set");
    type = toType(own);
    length = size_t(sizes[1]) * sizes[2] * sizes[3];
    count = size_t(sizes[0]) * sizes[1] * sizes[2] * sizes[3];
    require(type != DeviceArray::BFloat, "cuDNN has no such kernel for bfloat16");
  }
  bool operator==(const Tensor &) const = default;
  DeviceArray at(const void *address) const { return {address, type, count}; }

  DeviceArray::Type type;
  size_t length, count;
};

/// Queues a softmax or its gradient. `finish` gets a row of `first` and of `second`, and turns the
/// former into the result's row.
void queueRows(cudnnHandle_t handle, cudnnSoftmaxAlgorithm_t algorithm, cudnnSoftmaxMode_t mode,
               const void *alpha, const void *beta, Tensor tensor, const void *first,
               const void *second, void *result, auto finish) {
  require(algorithm != CUDNN_SOFTMAX_FAST, "this softmax could overflow");
  require(mode == CUDNN_SOFTMAX_MODE_INSTANCE, "this mode is slow on tensors of one pixel");
  require(DeviceArray::readScalar(alpha, tensor.type) == 1 &&
              DeviceArray::readScalar(beta, tensor.type) == 0,
          "alpha and beta, read in the data's precision, are not 1 and 0");
  enqueue(handle->stream, [=] {
    std::vector<double> values = tensor.at(first).read(), others = tensor.at(second).read();
    for (size_t start = 0; start < tensor.count; start += tensor.length)
      finish(std::span(values).subspan(start, tensor.length), &others[start],
             algorithm == CUDNN_SOFTMAX_LOG);
    tensor.at(result).write(values);
  });
}

EXPORT(cudnnSoftmaxForward,
       [](cudnnHandle_t handle, cudnnSoftmaxAlgorithm_t algorithm, cudnnSoftmaxMode_t mode,
          const void *alpha, cudnnTensorDescriptor_t xTensor, const void *x, const void *beta,
          cudnnTensorDescriptor_t yTensor, void *y) {
         require(Tensor(xTensor) == Tensor(yTensor), "the tensors differ");
         queueRows(handle, algorithm, mode, alpha, beta, Tensor(xTensor), x, x, y,
                   [](std::span<double> row, const double *, bool isLog) {
                     double highest = std::ranges::max(row), total = 0;
                     for (double value : row)
                       total += std::exp(value - highest);
                     for (double &value : row)
                       value = isLog ? value - highest - std::log(total)
                                     : std::exp(value - highest) / total;
                   });
       });

EXPORT(cudnnSoftmaxBackward,
       [](cudnnHandle_t handle, cudnnSoftmaxAlgorithm_t algorithm, cudnnSoftmaxMode_t mode,
          const void *alpha, cudnnTensorDescriptor_t yTensor, const void *y,
          cudnnTensorDescriptor_t dyTensor, const void *dy, const void *beta,
          cudnnTensorDescriptor_t dxTensor, void *dx) {
         require(Tensor(yTensor) == Tensor(dyTensor) && Tensor(yTensor) == Tensor(dxTensor),
                 "the tensors differ");
         queueRows(handle, algorithm, mode, alpha, beta, Tensor(yTensor), dy, y, dx,
                   [](std::span<double> row, const double *output, bool isLog) {
                     double total = 0;
                     for (size_t at = 0; at < row.size(); ++at)
                       total += row[at] * (isLog ? 1 : output[at]);
                     for (size_t at = 0; at < row.size(); ++at)
                       row[at] = isLog ? row[at] - std::exp(output[at]) * total
                                       : output[at] * (row[at] - total);
                   });
       });

/// The size of the generator's states. It is odd, to catch assumptions about alignment. The
/// generator has no other state, so saving and restoring these bytes is exact.
constexpr size_t statesSize = 1237;
constexpr uint64_t seededMark = 0x5eeded;
struct States {
  uint64_t mark, seed, draws;
};

/// The stream that has used each buffer of states.
std::map<void *, CUstream> owners;

void attach(cudnnDropoutDescriptor_t descriptor, cudnnHandle_t handle, float ratio, void *states,
            size_t size) {
  require(ratio > 0 && ratio < 1, "the ratio is outside (0, 1)");
  require(size >= statesSize, "the states are too small");
  require(owners.try_emplace(states, handle->stream).first->second == handle->stream,
          "two streams share one buffer of states");
  *reinterpret_cast<Dropout *>(descriptor) = {ratio, states};
}

void seedStates(cudnnHandle_t handle, void *states, uint64_t seed) {
  log("seeding " + std::to_string(seed));
  enqueue(handle->stream, [=] {
    *reinterpret_cast<States *>(toHostView(states, statesSize, 8)) = {seededMark, seed, 0};
  });
}

EXPORT(cudnnCreateDropoutDescriptor, [](cudnnDropoutDescriptor_t *descriptor) {
  *descriptor = reinterpret_cast<cudnnDropoutDescriptor_t>(new Dropout);
});
EXPORT(cudnnDestroyDropoutDescriptor,
       [](cudnnDropoutDescriptor_t descriptor) { delete reinterpret_cast<Dropout *>(descriptor); });
EXPORT(cudnnDropoutGetStatesSize, [](cudnnHandle_t handle, size_t *size) {
  require(handle, "there is no handle");
  *size = statesSize;
});
EXPORT(cudnnSetDropoutDescriptor,
       [](cudnnDropoutDescriptor_t descriptor, cudnnHandle_t handle, float ratio, void *states,
          size_t size, unsigned long long seed) {
         if (!states) {
           *reinterpret_cast<Dropout *>(descriptor) = {ratio, nullptr};
           return;
         }
         attach(descriptor, handle, ratio, states, size);
         if (!isPlanted("unseeded_states"))
           seedStates(handle, states, seed);
       });
EXPORT(cudnnRestoreDropoutDescriptor,
       [](cudnnDropoutDescriptor_t descriptor, cudnnHandle_t handle, float ratio, void *states,
          size_t size, unsigned long long) {
         attach(descriptor, handle, ratio, states, size);
         if (isPlanted("reseed_per_call"))
           seedStates(handle, states, 1);
       });

template <bool Draws>
void applyDropout(cudnnHandle_t handle, cudnnDropoutDescriptor_t descriptor,
                  cudnnTensorDescriptor_t xTensor, const void *x, cudnnTensorDescriptor_t yTensor,
                  void *y, void *reserve, size_t reserveSize) {
  Tensor tensor(xTensor);
  Dropout dropout = *reinterpret_cast<Dropout *>(descriptor);
  require(tensor == Tensor(yTensor), "the tensors differ");
  require(dropout.states, "the descriptor has no states");
  require(reserveSize - isPlanted("short_reserve") >= (tensor.count + 31) / 32 * 4,
          "the reserve is too small");
  enqueue(handle->stream, [=] {
    char *bits = toHostView(reserve, reserveSize, 4);
    // cuDNN does not document the order of the bits, so it is scrambled.
    auto findBit = [&](size_t index) {
      return std::pair(&bits[(index ^ 21) / 8], 1 << (index ^ 21) % 8);
    };
    if (Draws) {
      std::mt19937_64 engine(dropout.draw());
      std::memset(bits, 0, reserveSize);
      for (size_t index = 0; index < tensor.count; ++index)
        if (auto [byte, bit] = findBit(index); dropout.drops(engine()))
          *byte = char(*byte | bit);
    }
    std::vector<double> values = tensor.at(x).read();
    for (size_t index = 0; index < tensor.count; ++index) {
      auto [byte, bit] = findBit(index);
      values[index] = *byte & bit ? 0 : values[index] / (1 - double(dropout.ratio));
    }
    tensor.at(y).write(values);
  });
}

EXPORT(cudnnDropoutForward, applyDropout<true>);
EXPORT(cudnnDropoutBackward, applyDropout<false>);

} // namespace

uint64_t Dropout::draw() const {
  States &own = *reinterpret_cast<States *>(toHostView(states, statesSize, 8));
  require(own.mark == seededMark, "the states were never seeded");
  std::seed_seq sequence = {own.seed, own.seed >> 32, own.draws++};
  return std::mt19937_64(sequence)();
}

} // namespace standin

/// The stand-in's only exported symbol, which the runtime uses in place of `dlsym`. A function that
/// the stand-in does not implement comes from the real cuDNN.
extern "C" __attribute__((visibility("default"))) void *findStandIn(const char *name) {
  auto found = standin::getFunctions().find(name);
  return found != standin::getFunctions().end() ? found->second : standin::findInCudnn(name);
}
