// Matmuls, by cuBLASLt.
//
// cuBLASLt is column-major, and a row-major matrix is the column-major form of its transpose. So
// for lhs * rhs it is asked for transpose(rhs) * transpose(lhs): its A is `rhs`, and its B `lhs`.

#include "runtime/CUDA/PlanCache.h"
#include "runtime/CUDA/Routines.h"
#include "runtime/Failure.h"

namespace dropforge::runtime::cuda {
namespace {

constexpr size_t maxWorkspace = size_t(32) << 20;

/// What a plan depends on.
struct Problem {
  explicit Problem(const DfMatMulCall &original)
      : call(original), hasBias(original.bias != nullptr),
        alignment(findAlignment(
            {original.lhs, original.rhs, original.bias, original.residual, original.result})) {
    call.lhs = call.rhs = call.bias = call.residual = call.result = nullptr;
  }

  DfMatMulCall call; ///< Without its buffers.
  int64_t hasBias, alignment;
};

struct Plan {
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> rhs, lhs, result;
  cublasLtMatmulHeuristicResult_t choice = {};
};

template <typename Value>
void set(const auto &setter, const auto &descriptor, auto attribute, Value value) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression)
  setter(descriptor, attribute, static_cast<const void *>(&value), sizeof value);
}

/// The layout of a batch of `rows` by `columns` matrices, which may be stored transposed.
Owned<cublasLtMatrixLayout_t> describeMatrices(const DfMatMulCall &call, int64_t rows,
                                               int64_t columns, bool isTransposed,
                                               DfMatrixStrides strides) {
  if (isTransposed)
    std::swap(rows, columns);
  if (strides.row == 0 && strides.batch == 0)
    strides = {rows * columns, columns};
  Owned<cublasLtMatrixLayout_t> layout(
      cublasLt().cublasLtMatrixLayoutCreate, cublasLt().cublasLtMatrixLayoutDestroy,
      ElementType(call.element_type).forCublas(), columns, rows, strides.row);
  const auto &setter = cublasLt().cublasLtMatrixLayoutSetAttribute;
  set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t(call.batches));
  set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, strides.batch);
  return layout;
}

/// The bias's address is part of the descriptor, which calls with other biases share.
void setBias(const Plan &plan, const DfMatMulCall &call) {
  if (call.bias)
    set(cublasLt().cublasLtMatmulDescSetAttribute, plan.operation,
        CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias);
}

uint32_t getEpilogue(const DfMatMulCall &call) {
  uint32_t epilogue = (call.bias ? CUBLASLT_EPILOGUE_BIAS : 0) |
                      (call.activation == DF_RELU ? CUBLASLT_EPILOGUE_RELU : 0) |
                      (call.activation == DF_GELU_TANH ? CUBLASLT_EPILOGUE_GELU : 0);
  return epilogue != 0 ? epilogue : uint32_t(CUBLASLT_EPILOGUE_DEFAULT);
}

Plan choosePlan(Stream &stream, const DfMatMulCall &call, int64_t alignment) {
  const CublasLt &library = cublasLt();
  if (call.batches > INT32_MAX)
    fail(DF_RUN_FAILED, "cuBLASLt cannot take ", call.batches, " batches");
  bool isDouble = call.element_type == DF_FLOAT64;
  cublasComputeType_t precision = isDouble          ? CUBLAS_COMPUTE_64F
                                  : call.allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                    : CUBLAS_COMPUTE_32F;
  Plan plan = {{library.cublasLtMatmulDescCreate, library.cublasLtMatmulDescDestroy, precision,
                isDouble ? CUDA_R_64F : CUDA_R_32F},
               describeMatrices(call, call.k, call.n, call.transpose_rhs, call.rhs_strides),
               describeMatrices(call, call.m, call.k, call.transpose_lhs, call.lhs_strides),
               describeMatrices(call, call.m, call.n, false, {})};
  auto setOption = [&](auto attribute, auto value) {
    set(library.cublasLtMatmulDescSetAttribute, plan.operation, attribute, value);
  };
  setOption(CUBLASLT_MATMUL_DESC_TRANSA, call.transpose_rhs ? CUBLAS_OP_T : CUBLAS_OP_N);
  setOption(CUBLASLT_MATMUL_DESC_TRANSB, call.transpose_lhs ? CUBLAS_OP_T : CUBLAS_OP_N);
  setOption(CUBLASLT_MATMUL_DESC_EPILOGUE, getEpilogue(call));
  setBias(plan, call);

  Owned<cublasLtMatmulPreference_t> preference(library.cublasLtMatmulPreferenceCreate,
                                               library.cublasLtMatmulPreferenceDestroy);
  auto prefer = [&](auto attribute, auto value) {
    set(library.cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, maxWorkspace);
  // The partial sums of a split-K algorithm must not be rounded to half precision.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
  for (auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    prefer(operand, uint32_t(alignment));
  int found = 0;
  library.cublasLtMatmulAlgoGetHeuristic(stream.getCublasLt(), plan.operation, plan.rhs, plan.lhs,
                                         plan.result, plan.result, preference, 1, &plan.choice,
                                         &found);
  if (found == 0)
    fail(DF_DEVICE_FAILED, "cuBLASLt has no algorithm for a matmul whose batches, M, N and K are ",
         describeShape(std::array{call.batches, call.m, call.n, call.k}));
  return plan;
}

class MatMul : public RoutineFamily<DfMatMulCall> {
public:
  explicit MatMul(Stream &stream) : stream(stream), handle(stream.getCublasLt()), plans(stream) {}

  void queue(DfRoutine, const DfMatMulCall &call) override {
    ElementType type(call.element_type);
    // cuBLASLt takes no empty matrix. A call has an epilogue only if K is known to be positive.
    if (call.batches == 0 || call.m == 0 || call.n == 0 || call.k == 0)
      return stream.clear(call.result, call.batches * call.m * call.n * type.getBytes());
    Problem problem(call);
    const Plan &plan =
        plans.find(problem, [&] { return choosePlan(stream, call, problem.alignment); });
    setBias(plan, call);
    cublasLt().cublasLtMatmul(
        handle, plan.operation, type.getAlpha(), call.rhs, plan.rhs, call.lhs, plan.lhs,
        type.getBeta(call.residual), call.residual ? call.residual : call.result, plan.result,
        call.result, plan.result, &plan.choice.algo, stream.getWorkspace(plan.choice.workspaceSize),
        plan.choice.workspaceSize, CUstream(stream));
  }

private:
  Stream &stream;
  cublasLtHandle_t handle;
  PlanCache<Problem, Plan> plans;
};

} // namespace

std::unique_ptr<RoutineFamily<DfMatMulCall>> makeMatMul(Stream &stream) {
  return std::make_unique<MatMul>(stream);
}

} // namespace dropforge::runtime::cuda
