// The simulated cuBLASLt. The real one checks almost nothing without a GPU, so none of it is used.

#include "test/cuda/stand_in/StandIn.h"

#include <cublasLt.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <optional>

namespace standin {
namespace {

/// Stands for every kind of descriptor. Each attribute must be set with its exact size.
struct Settings {
  void set(int name, const void *value, size_t size) {
    require(sizes.at(name) == size, "an attribute has the wrong size");
    std::memcpy(&(values[name] = 0), requireHost(value), size);
  }
  int64_t operator[](int name) const { return values.at(name); }

  std::map<int, size_t> sizes;
  std::map<int, int64_t> values;
};

template <typename Handle>
Settings &getSettings(Handle handle) {
  return *reinterpret_cast<Settings *>(handle);
}
template <typename Handle>
void create(Handle *handle, Settings settings) {
  *handle = reinterpret_cast<Handle>(new Settings(std::move(settings)));
}
void destroy(void *handle) { delete &getSettings(handle); }
void setAttribute(void *handle, int name, const void *value, size_t size) {
  getSettings(handle).set(name, value, size);
}

#define EXPORT(name, ...) STAND_IN_EXPORT(name, CUBLAS_STATUS_INVALID_VALUE, __VA_ARGS__)

constexpr size_t workspaceSize = 1000;

const char *describeStatus(cublasStatus_t) { return "the stand-in refused the call"; }
const bool exportsText =
    (getFunctions()["cublasLtGetStatusString"] = reinterpret_cast<void *>(describeStatus));

EXPORT(cublasLtCreate, [](cublasLtHandle_t *handle) { create(handle, {}); });
EXPORT(cublasLtMatmulDescCreate,
       [](cublasLtMatmulDesc_t *handle, cublasComputeType_t precision, cudaDataType_t scalars) {
         require((precision == CUBLAS_COMPUTE_64F) == (scalars == CUDA_R_64F),
                 "the scalars' type does not suit the precision");
         create(handle, {{{CUBLASLT_MATMUL_DESC_TRANSA, 4},
                          {CUBLASLT_MATMUL_DESC_TRANSB, 4},
                          {CUBLASLT_MATMUL_DESC_EPILOGUE, 4},
                          {CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8}},
                         {{CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, precision}}});
       });
EXPORT(cublasLtMatrixLayoutCreate, [](cublasLtMatrixLayout_t *handle, cudaDataType_t type,
                                      uint64_t rows, uint64_t columns, int64_t stride) {
  require(rows > 0 && columns > 0 && stride >= int64_t(rows),
          "the matrix is empty, or its columns overlap");
  create(handle, {{{CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 4},
                   {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 8}},
                  {{CUBLASLT_MATRIX_LAYOUT_TYPE, type},
                   {CUBLASLT_MATRIX_LAYOUT_ROWS, rows},
                   {CUBLASLT_MATRIX_LAYOUT_COLS, columns},
                   {CUBLASLT_MATRIX_LAYOUT_LD, stride}}});
});
EXPORT(cublasLtMatmulPreferenceCreate, [](cublasLtMatmulPreference_t *handle) {
  Settings settings = {{{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 8},
                        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 4}},
                       {{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0}}};
  for (int name = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
       name <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES; ++name) {
    settings.sizes[name] = 4;
    settings.values[name] = 256;
  }
  create(handle, settings);
});
EXPORT(cublasLtDestroy, destroy);
EXPORT(cublasLtMatmulDescDestroy, destroy);
EXPORT(cublasLtMatrixLayoutDestroy, destroy);
EXPORT(cublasLtMatmulPreferenceDestroy, destroy);
EXPORT(cublasLtMatmulDescSetAttribute, setAttribute);
EXPORT(cublasLtMatrixLayoutSetAttribute, setAttribute);
EXPORT(cublasLtMatmulPreferenceSetAttribute, setAttribute);

/// The chosen algorithm records the alignments that it was promised, and the matmul insists on
/// them.
EXPORT(cublasLtMatmulAlgoGetHeuristic,
       [](cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
          cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatmulPreference_t preference,
          int, cublasLtMatmulHeuristicResult_t *choice, int *count) {
         *choice = {};
         *count = 1;
         for (int operand = 0; operand < 4; ++operand)
           choice->algo.data[operand] =
               getSettings(preference)[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + operand];
         choice->algo.data[4] = choice->workspaceSize = std::min<size_t>(
             workspaceSize, getSettings(preference)[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES]);
       });

/// A batch of column-major matrices, with any transpose folded into the strides.
struct Matrix {
  Matrix(const void *address, cublasLtMatrixLayout_t handle, bool isTransposed, size_t alignment)
      : address(address), alignment(alignment) {
    const Settings &layout = getSettings(handle);
    int64_t own = layout[CUBLASLT_MATRIX_LAYOUT_TYPE];
    type = own == CUDA_R_32F   ? DeviceArray::Float
           : own == CUDA_R_64F ? DeviceArray::Double
           : own == CUDA_R_16F ? DeviceArray::Half
                               : DeviceArray::BFloat;
    sizes = {layout[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT], layout[CUBLASLT_MATRIX_LAYOUT_ROWS],
             layout[CUBLASLT_MATRIX_LAYOUT_COLS]};
    strides = {layout[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET], 1,
               layout[CUBLASLT_MATRIX_LAYOUT_LD]};
    if (isTransposed) {
      std::swap(sizes[1], sizes[2]);
      std::swap(strides[1], strides[2]);
    }
  }

  size_t find(int64_t batch, int64_t row, int64_t column) const {
    return batch * strides[0] + row * strides[1] + column * strides[2];
  }
  DeviceArray view() const {
    return {address, type, find(sizes[0] - 1, sizes[1] - 1, sizes[2] - 1) + 1, alignment};
  }

  const void *address;
  size_t alignment;
  DeviceArray::Type type;
  std::array<int64_t, 3> sizes, strides;
};

void multiply(const Settings &operation, const Matrix &a, const Matrix &b,
              const std::optional<Matrix> &c, const Matrix &d) {
  bool roundsToTf32 = operation[CUBLASLT_MATMUL_DESC_COMPUTE_TYPE] == CUBLAS_COMPUTE_32F_FAST_TF32;
  int64_t epilogue = operation[CUBLASLT_MATMUL_DESC_EPILOGUE];
  std::vector<double> left = a.view().read(roundsToTf32), right = b.view().read(roundsToTf32),
                      result = d.view().read(), bias(d.sizes[1]),
                      added = c ? c->view().read() : std::vector<double>();
  if (epilogue & CUBLASLT_EPILOGUE_BIAS)
    bias = DeviceArray(std::bit_cast<void *>(operation[CUBLASLT_MATMUL_DESC_BIAS_POINTER]), d.type,
                       bias.size())
               .read();
  for (int64_t batch = 0; batch < d.sizes[0]; ++batch)
    for (int64_t column = 0; column < d.sizes[2]; ++column)
      for (int64_t row = 0; row < d.sizes[1]; ++row) {
        double x = bias[row] + (c ? added[c->find(batch, row, column)] : 0);
        for (int64_t step = 0; step < a.sizes[2]; ++step)
          x += left[a.find(batch, row, step)] * right[b.find(batch, step, column)];
        if (epilogue & CUBLASLT_EPILOGUE_GELU)
          x *= (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
        result[d.find(batch, row, column)] =
            epilogue & CUBLASLT_EPILOGUE_RELU ? std::fmax(x, 0) : x;
      }
  d.view().write(result);
}

EXPORT(cublasLtMatmul, [](cublasLtHandle_t, cublasLtMatmulDesc_t handle, const void *alpha,
                          const void *aData, cublasLtMatrixLayout_t aLayout, const void *bData,
                          cublasLtMatrixLayout_t bLayout, const void *beta, const void *cData,
                          cublasLtMatrixLayout_t cLayout, void *dData,
                          cublasLtMatrixLayout_t dLayout, const cublasLtMatmulAlgo_t *algorithm,
                          void *workspace, size_t size, CUstream stream) {
  const Settings &operation = getSettings(handle);
  Matrix a(aData, aLayout, operation[CUBLASLT_MATMUL_DESC_TRANSA], algorithm->data[0]);
  Matrix b(bData, bLayout,
           operation[CUBLASLT_MATMUL_DESC_TRANSB] != isPlanted("transposed_operand"),
           algorithm->data[1]);
  Matrix d(dData, dLayout, false, algorithm->data[3]);
  require(a.sizes[2] == b.sizes[1] && d.sizes == std::array{a.sizes[0], a.sizes[1], b.sizes[2]} &&
              a.sizes[0] == b.sizes[0],
          "the matrices' sizes do not match");
  require(a.type == d.type && b.type == d.type &&
              (d.type == DeviceArray::Double) ==
                  (operation[CUBLASLT_MATMUL_DESC_COMPUTE_TYPE] == CUBLAS_COMPUTE_64F),
          "the types do not match");
  double scale = DeviceArray::readScalar(beta, d.type);
  require(DeviceArray::readScalar(alpha, d.type) == 1 && (scale == 0 || scale == 1),
          "alpha is not 1, or beta is not 0 or 1");
  std::optional<Matrix> c;
  if (scale == 1) {
    c.emplace(cData, cLayout, false, algorithm->data[2]);
    require(c->sizes == d.sizes && c->type == d.type, "C does not match the result");
  }
  require(size >= algorithm->data[4] && uintptr_t(workspace) % 256 == 0,
          "the workspace is too small, or misaligned");
  require(dData != aData && dData != bData, "the result overwrites an operand");
  enqueue(stream, [=] {
    poison(workspace, size);
    multiply(operation, a, b, c, d);
  });
});

} // namespace
} // namespace standin
