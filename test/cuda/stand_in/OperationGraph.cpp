// Computes the simulated cuDNN's operation graphs, one operation at a time. An attention is such a
// graph too: matmuls, reductions and pointwise operations that cuDNN recognises and fuses.

#include "test/cuda/stand_in/OperationGraph.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

namespace standin {
namespace {

int64_t getId(const Shadow &tensor) { return tensor.get(CUDNN_ATTR_TENSOR_UNIQUE_ID); }
cudnnDataType_t getType(const Shadow &tensor) {
  return cudnnDataType_t(tensor.get(CUDNN_ATTR_TENSOR_DATA_TYPE));
}

/// For each element of `array`, the sum over its axes of `term(axis, index)`.
Sizes mapIndices(const Array &array, auto term) {
  Sizes sums(array.values.size());
  for (size_t position = 0; position < sums.size(); ++position)
    for (size_t axis = 0; axis < array.sizes.size(); ++axis)
      sums[position] += term(axis, int64_t(position) / array.strides[axis] % array.sizes[axis]);
  return sums;
}

/// Where each element of `tensor` lies in memory.
Sizes listOffsets(const Shadow &tensor) {
  const Sizes &strides = tensor.numbers.at(CUDNN_ATTR_TENSOR_STRIDES);
  return mapIndices(Array(tensor),
                    [&](size_t axis, int64_t index) { return index * strides[axis]; });
}

/// For each element of `whole`, its position in `part`, each of whose indices serves an equal group
/// of consecutive ones. Broadcasting is the case of one group.
Sizes listGroups(const Array &whole, const Array &part) {
  if (part.values.size() == 1)
    return Sizes(whole.values.size());
  return mapIndices(whole, [&](size_t axis, int64_t index) {
    return index / (whole.sizes[axis] / part.sizes[axis]) * part.strides[axis];
  });
}

double roundTo(cudnnDataType_t type, double value) {
  if (type == CUDNN_DATA_FLOAT)
    return float(value);
  if ((type != CUDNN_DATA_HALF && type != CUDNN_DATA_BFLOAT16) || !std::isnormal(value))
    return value;
  bool isHalf = type == CUDNN_DATA_HALF;
  int unit = isHalf ? std::max(std::ilogb(value), -14) - 10 : std::ilogb(value) - 7;
  double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  return isHalf && std::abs(rounded) > 65504 ? rounded * HUGE_VAL : rounded;
}

double applyPointwise(int64_t mode, double x, double b, double t) {
  switch (mode) {
  case CUDNN_POINTWISE_IDENTITY:
    return x;
  case CUDNN_POINTWISE_ADD:
    return x + b;
  case CUDNN_POINTWISE_SUB:
    return x - b;
  case CUDNN_POINTWISE_MUL:
    return x * b;
  case CUDNN_POINTWISE_DIV:
    return x / b;
  case CUDNN_POINTWISE_EXP:
    return std::exp(x);
  case CUDNN_POINTWISE_LOG:
    return std::log(x);
  case CUDNN_POINTWISE_CMP_LT:
    return x < b;
  case CUDNN_POINTWISE_CMP_GE:
    return x >= b;
  case CUDNN_POINTWISE_LOGICAL_AND:
    return x != 0 && b != 0;
  case CUDNN_POINTWISE_BINARY_SELECT:
    return t != 0 ? x : b;
  default:
    // CUDNN_POINTWISE_RELU_FWD is among these, since most engines do not promise to keep a NaN.
    throw Violation("the stand-in lacks this pointwise mode");
  }
}

/// One run of a graph. Its operations are listed after those whose results they read.
class Evaluation {
public:
  Evaluation(const Shadow &graph, const Shadow &pack, bool roundsToTf32)
      : operations(graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)), roundsToTf32(roundsToTf32) {
    const Sizes &ids = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    for (size_t index = 0; index < ids.size(); ++index)
      addresses[ids[index]] =
          std::bit_cast<void *>(pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(index));
    for (const auto &operation : operations)
      for (const auto &[name, parts] : operation->parts)
        if (const Shadow &tensor = *parts.at(0); tensor.is(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
          require(getType(tensor) == CUDNN_DATA_FLOAT, "the stand-in takes only floats by value");
          arrays.try_emplace(getId(tensor), tensor).first->second.values = {
              DeviceArray::readScalar(addresses.at(getId(tensor)), DeviceArray::Float)};
        }
  }

  void run() {
    for (const auto &operation : operations)
      compute(*operation);
  }

private:
  void compute(const Shadow &operation) {
    switch (operation.type) {
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
      return computePointwise(operation);
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      return computeMatMul(operation);
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
      return computeReduction(operation);
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
      return computeReshape(operation);
    case CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR:
      return computeMask(operation);
    default:
      return computeConvolution(operation);
    }
  }

  //===--------------------------------------------------------------------===//
  // Tensors
  //===--------------------------------------------------------------------===//

  DeviceArray view(const Shadow &tensor, const Sizes &offsets) const {
    return {addresses.at(getId(tensor)), toType(getType(tensor)), size_t(offsets.back() + 1),
            size_t(tensor.get(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT))};
  }

  template <typename Integer>
  std::vector<Integer> readIntegers(const Shadow &tensor) const {
    size_t count = Array(tensor).values.size();
    const auto *first = reinterpret_cast<const Integer *>(
        toHostView(addresses.at(getId(tensor)), count * sizeof(Integer),
                   tensor.get(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)));
    return {first, first + count};
  }

  const Array &read(const Shadow &tensor, bool isRounded = false) {
    auto [found, isNew] = arrays.try_emplace(getId(tensor), tensor);
    std::vector<double> &values = found->second.values;
    if (isNew && getType(tensor) == CUDNN_DATA_INT32) {
      std::ranges::copy(readIntegers<int32_t>(tensor), values.begin());
    } else if (isNew) {
      require(!tensor.is(CUDNN_ATTR_TENSOR_IS_VIRTUAL), "no earlier operation writes this tensor");
      Sizes offsets = listOffsets(tensor);
      std::vector<double> stored = view(tensor, offsets).read(isRounded);
      std::ranges::transform(offsets, values.begin(), [&](int64_t at) { return stored[at]; });
    }
    return found->second;
  }

  void write(const Shadow &tensor, Array array) {
    for (double &value : array.values)
      value = roundTo(getType(tensor), value);
    if (!tensor.is(CUDNN_ATTR_TENSOR_IS_VIRTUAL)) {
      Sizes offsets = listOffsets(tensor);
      require(offsets.back() + 1 == std::ssize(offsets), "the stand-in writes only dense tensors");
      std::vector<double> stored(offsets.size());
      for (size_t position = 0; position < offsets.size(); ++position)
        stored[offsets[position]] = array.values[position];
      view(tensor, offsets).write(stored);
    }
    arrays.insert_or_assign(getId(tensor), std::move(array));
  }

  //===--------------------------------------------------------------------===//
  // Operations
  //===--------------------------------------------------------------------===//

  void computeConvolution(const Shadow &operation) {
    ConvolutionTensors own = matchConvolution(operation);
    require(own.tensors[0], "the stand-in lacks this operation");
    auto get = [&](size_t role) {
      return role == own.result ? Array(*own.tensors[role])
                                : read(*own.tensors[role], roundsToTf32);
    };
    std::array operands = {get(0), get(1), get(2)};
    convolve(own, operands);
    write(*own.tensors[own.result], std::move(operands[own.result]));
  }

  void computePointwise(const Shadow &operation) {
    const Shadow &settings = operation[CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR],
                 &tensor = operation[CUDNN_ATTR_OPERATION_POINTWISE_YDESC];
    Array result(tensor);
    auto spread = [&](Name name) {
      std::vector<double> values(result.values.size());
      if (operation.parts.contains(name)) {
        const Array &operand = read(operation[name]);
        std::ranges::transform(listGroups(result, operand), values.begin(),
                               [&](int64_t at) { return operand.values[at]; });
      }
      return values;
    };
    int64_t mode = settings.get(CUDNN_ATTR_POINTWISE_MODE);
    if (mode == CUDNN_POINTWISE_GEN_INDEX) {
      size_t chosen = settings.get(CUDNN_ATTR_POINTWISE_AXIS);
      std::ranges::copy(
          mapIndices(result,
                     [&](size_t axis, int64_t index) { return axis == chosen ? index : 0; }),
          result.values.begin());
    } else {
      std::vector<double> x = spread(CUDNN_ATTR_OPERATION_POINTWISE_XDESC),
                          b = spread(CUDNN_ATTR_OPERATION_POINTWISE_BDESC),
                          t = spread(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
      for (size_t at = 0; at < x.size(); ++at)
        result.values[at] = applyPointwise(mode, x[at], b[at], t[at]);
    }
    write(tensor, std::move(result));
  }

  /// Of `[batch, heads, rows, columns]`. An override shortens M, N or K for each example, and what
  /// lies beyond it is unspecified.
  void computeMatMul(const Shadow &operation) {
    const Shadow &tensor = operation[CUDNN_ATTR_OPERATION_MATMUL_CDESC];
    Array a = read(operation[CUDNN_ATTR_OPERATION_MATMUL_ADESC]), c(tensor);
    const Array &b = read(operation[CUDNN_ATTR_OPERATION_MATMUL_BDESC]);
    // Tensor cores take both operands in one type.
    for (double &value : a.values)
      value = roundTo(getType(operation[CUDNN_ATTR_OPERATION_MATMUL_BDESC]), value);
    auto locate = [&](const Array &operand, int64_t example, int64_t head) {
      return example * operand.strides[0] +
             head / (c.sizes[1] / operand.sizes[1]) * operand.strides[1];
    };
    std::ranges::fill(c.values, NAN);
    for (int64_t example = 0; example < c.sizes[0]; ++example) {
      auto limit = [&](Name name, int64_t size) {
        return operation.parts.contains(name) ? int64_t(read(operation[name]).values[example])
                                              : size;
      };
      int64_t m = limit(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, c.sizes[2]),
              n = limit(CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, c.sizes[3]),
              k = limit(CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, a.sizes[3]);
      require(m <= c.sizes[2] && n <= c.sizes[3] && k <= a.sizes[3], "a length is too great");
      for (int64_t head = 0; head < c.sizes[1]; ++head) {
        const double *left = &a.values[locate(a, example, head)],
                     *right = &b.values[locate(b, example, head)];
        for (int64_t row = 0; row < m; ++row)
          for (int64_t column = 0; column < n; ++column) {
            double sum = 0;
            for (int64_t step = 0; step < k; ++step)
              sum += left[row * a.strides[2] + step] * right[step * b.strides[2] + column];
            c.values[locate(c, example, head) + row * c.strides[2] + column] = sum;
          }
      }
    }
    write(tensor, std::move(c));
  }

  void computeReduction(const Shadow &operation) {
    const Shadow &tensor = operation[CUDNN_ATTR_OPERATION_REDUCTION_YDESC];
    const Array &input = read(operation[CUDNN_ATTR_OPERATION_REDUCTION_XDESC]);
    int64_t mode =
        operation[CUDNN_ATTR_OPERATION_REDUCTION_DESC].get(CUDNN_ATTR_REDUCTION_OPERATOR);
    bool isSum = mode == CUDNN_REDUCE_TENSOR_ADD;
    require(isSum || mode == CUDNN_REDUCE_TENSOR_MAX, "the stand-in lacks this reduction");
    Array result(tensor);
    std::ranges::fill(result.values, isSum ? 0 : -HUGE_VAL);
    for (size_t position = 0; int64_t group : listGroups(input, result)) {
      double &total = result.values[group], value = input.values[position++];
      total = isSum ? total + value : std::fmax(total, value);
    }
    write(tensor, std::move(result));
  }

  /// The result has the same memory with other sizes and strides, and so may be a transpose.
  void computeReshape(const Shadow &operation) {
    const Shadow &source = operation[CUDNN_ATTR_OPERATION_RESHAPE_XDESC],
                 &tensor = operation[CUDNN_ATTR_OPERATION_RESHAPE_YDESC];
    Sizes offsets = listOffsets(source);
    std::vector<double> memory(offsets.back() + 1, NAN);
    for (size_t position = 0; double value : read(source).values)
      memory[offsets[position++]] = value;
    Array result(tensor);
    std::ranges::transform(listOffsets(tensor), result.values.begin(),
                           [&](int64_t at) { return memory.at(at); });
    write(tensor, std::move(result));
  }

  /// The numbers are a function of the seed and the offset, which are read on the device.
  void computeMask(const Shadow &operation) {
    const Shadow &settings = operation[CUDNN_ATTR_OPERATION_RNG_DESC],
                 &tensor = operation[CUDNN_ATTR_OPERATION_RNG_YDESC];
    require(settings.get(CUDNN_ATTR_RNG_DISTRIBUTION) == CUDNN_RNG_DISTRIBUTION_BERNOULLI,
            "the stand-in lacks this distribution");
    uint64_t seed = readIntegers<uint64_t>(operation[CUDNN_ATTR_OPERATION_RNG_SEED])[0],
             offset = readIntegers<uint64_t>(operation[CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC])[0];
    std::seed_seq sequence = {seed, seed >> 32, offset, offset >> 32};
    std::mt19937_64 engine(sequence);
    double probability = settings.scalars.at(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY);
    Array result(tensor);
    for (double &value : result.values)
      value = double(engine()) < probability * 0x1p64;
    write(tensor, std::move(result));
  }

  std::vector<std::shared_ptr<const Shadow>> operations;
  bool roundsToTf32;
  std::map<int64_t, void *> addresses;
  std::map<int64_t, Array> arrays; ///< Those that have been read or computed so far.
};

} // namespace

Array::Array(const Shadow &tensor)
    : sizes(tensor.numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS)), strides(sizes.size()) {
  int64_t count = 1;
  for (size_t axis = sizes.size(); axis-- > 0; count *= sizes[axis])
    strides[axis] = count;
  values.resize(count);
}

std::function<void()> bindGraph(const Shadow &graph, const Shadow &pack, bool roundsToTf32) {
  // A CUDA graph may replay the work, so each run starts from a copy.
  return [start = Evaluation(graph, pack, roundsToTf32)] { Evaluation(start).run(); };
}

} // namespace standin
