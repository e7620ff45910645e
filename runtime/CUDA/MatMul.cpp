// Matrix products, by cuBLASLt. It is column-major, so it is asked for the transposed product: its
// first operand is the module's second.

#include "runtime/CUDA/PlanCache.h"
#include "runtime/Failure.h"

namespace dropforge::runtime::cuda {
namespace {

constexpr size_t mostWorkspace = size_t(32) << 20;

struct Plan {
  Owned<cublasLtMatmulDesc_t> product;
  Owned<cublasLtMatrixLayout_t> rhs, lhs, result;
  cublasLtMatmulHeuristicResult_t choice = {};
};

template <typename Value>
void set(const auto &setter, const auto &descriptor, auto attribute, Value value) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression)
  setter(descriptor, attribute, static_cast<const void *>(&value), sizeof value);
}

cudaDataType_t getDataType(DfElementType type) {
  return type == DF_FLOAT32   ? CUDA_R_32F
         : type == DF_FLOAT64 ? CUDA_R_64F
         : type == DF_FLOAT16 ? CUDA_R_16F
                              : CUDA_R_16BF;
}

/// For a row-major matrix of `rows` by `columns`, or for the one that it is the transpose of.
Owned<cublasLtMatrixLayout_t> describe(const Call &call, int64_t rows, int64_t columns,
                                       bool isTransposed) {
  if (isTransposed)
    std::swap(rows, columns);
  Owned<cublasLtMatrixLayout_t> layout(cublasLt().cublasLtMatrixLayoutCreate,
                                       cublasLt().cublasLtMatrixLayoutDestroy,
                                       getDataType(call.getType()), columns, rows, columns);
  const auto &setter = cublasLt().cublasLtMatrixLayoutSetAttribute;
  set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t(call["sizes"][0]));
  set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t(rows * columns));
  return layout;
}

bool hasBias(const Call &call) { return call.buffers.size() == 4; }

void setBias(const Plan &plan, const Call &call) {
  if (hasBias(call))
    set(cublasLt().cublasLtMatmulDescSetAttribute, plan.product, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        call.buffers[2]);
}

Plan choosePlan(Stream &stream, const Call &call) {
  const CublasLt &library = cublasLt();
  int64_t batches = call["sizes"][0], rows = call["sizes"][1], columns = call["sizes"][2],
          depth = call["sizes"][3];
  if (batches > INT32_MAX)
    fail(DF_RUN_FAILED, "cuBLASLt cannot take ", batches, " batches");
  bool isDouble = call.getType() == DF_FLOAT64;
  cublasComputeType_t precision = isDouble           ? CUBLAS_COMPUTE_64F
                                  : call.has("tf32") ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                     : CUBLAS_COMPUTE_32F;
  Plan plan = {{library.cublasLtMatmulDescCreate, library.cublasLtMatmulDescDestroy, precision,
                isDouble ? CUDA_R_64F : CUDA_R_32F},
               describe(call, depth, columns, call["transposed"][1]),
               describe(call, rows, depth, call["transposed"][0]),
               describe(call, rows, columns, false)};
  auto setOption = [&](auto attribute, auto value) {
    set(library.cublasLtMatmulDescSetAttribute, plan.product, attribute, value);
  };
  setOption(CUBLASLT_MATMUL_DESC_TRANSA, call["transposed"][1] ? CUBLAS_OP_T : CUBLAS_OP_N);
  setOption(CUBLASLT_MATMUL_DESC_TRANSB, call["transposed"][0] ? CUBLAS_OP_T : CUBLAS_OP_N);
  // Only a module of format 1.0 asks for the ReLU.
  uint32_t epilogue = (hasBias(call) ? CUBLASLT_EPILOGUE_BIAS : 0) |
                      (call.has("relu") ? CUBLASLT_EPILOGUE_RELU : 0) |
                      (call.has("gelu_tanh") ? CUBLASLT_EPILOGUE_GELU : 0);
  setOption(CUBLASLT_MATMUL_DESC_EPILOGUE,
            epilogue != 0 ? epilogue : uint32_t(CUBLASLT_EPILOGUE_DEFAULT));
  setBias(plan, call);

  Owned<cublasLtMatmulPreference_t> preference(library.cublasLtMatmulPreferenceCreate,
                                               library.cublasLtMatmulPreferenceDestroy);
  auto prefer = [&](auto attribute, auto value) {
    set(library.cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, mostWorkspace);
  // A split sum must not be rounded to half precision on the way.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
  for (auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    prefer(operand, uint32_t(call.getAlignment()));
  int found = 0;
  library.cublasLtMatmulAlgoGetHeuristic(stream.getCublasLt(), plan.product, plan.rhs, plan.lhs,
                                         plan.result, plan.result, preference, 1, &plan.choice,
                                         &found);
  if (found == 0)
    fail(DF_DEVICE_FAILED, "cuBLASLt has no algorithm for a product of sizes ",
         describeShape(call["sizes"]));
  return plan;
}

class Products : public Routines {
public:
  explicit Products(Stream &stream) : stream(stream), plans(stream) { stream.getCublasLt(); }

  void queue(const Call &call) override {
    void *result = call.buffers.back();
    if (std::span sizes = call["sizes"]; call.multiply("sizes") == 0)
      return stream.clear(result, sizes[0] * sizes[1] * sizes[2] * call.getElementSize());
    const Plan &plan = plans.find(call, [&] { return choosePlan(stream, call); });
    setBias(plan, call);
    cublasLt().cublasLtMatmul(stream.getCublasLt(), plan.product, call.getFactor(true),
                              call.buffers[1], plan.rhs, call.buffers[0], plan.lhs,
                              call.getFactor(false), result, plan.result, result, plan.result,
                              &plan.choice.algo, stream.getWorkspace(plan.choice.workspaceSize),
                              plan.choice.workspaceSize, CUstream(stream));
  }

private:
  Stream &stream;
  PlanCache<Plan> plans;
};

} // namespace

std::unique_ptr<Routines> makeProducts(Stream &stream) {
  return std::make_unique<Products>(stream);
}

} // namespace dropforge::runtime::cuda
