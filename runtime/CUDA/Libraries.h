// NVIDIA's driver and libraries, each loaded when it is first needed.

#ifndef DROPFORGE_RUNTIME_CUDA_LIBRARIES_H
#define DROPFORGE_RUNTIME_CUDA_LIBRARIES_H

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>

// clang-format off
#define DF_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuDriverGetVersion) \
  X(cuGetErrorString) X(cuDeviceGet) \
  X(cuDeviceGetName) X(cuDeviceGetAttribute) \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) \
  X(cuCtxSetCurrent) X(cuStreamCreate) \
  X(cuStreamDestroy) X(cuStreamSynchronize) \
  X(cuMemAlloc) X(cuMemFree) \
  X(cuMemsetD8Async) X(cuMemcpyHtoDAsync) \
  X(cuMemcpyDtoHAsync) X(cuModuleLoadData) \
  X(cuModuleUnload) X(cuModuleGetFunction) \
  X(cuLaunchKernel) X(cuMemcpyDtoDAsync) \
  X(cuCtxGetCurrent)
#define DF_CUDNN_FUNCTIONS(X) \
  X(cudnnGetVersion) X(cudnnGetErrorString) \
  X(cudnnGetLastErrorString) X(cudnnCreate) \
  X(cudnnDestroy) X(cudnnSetStream) \
  X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) \
  X(cudnnBackendSetAttribute) X(cudnnBackendGetAttribute) \
  X(cudnnBackendFinalize) X(cudnnBackendExecute) \
  X(cudnnCreateTensorDescriptor) X(cudnnDestroyTensorDescriptor) \
  X(cudnnSetTensor4dDescriptor) X(cudnnSoftmaxForward) \
  X(cudnnSoftmaxBackward) X(cudnnCreateDropoutDescriptor) \
  X(cudnnDestroyDropoutDescriptor) X(cudnnDropoutGetStatesSize) \
  X(cudnnDropoutGetReserveSpaceSize) X(cudnnSetDropoutDescriptor) \
  X(cudnnRestoreDropoutDescriptor) X(cudnnDropoutForward) \
  X(cudnnDropoutBackward) X(cudnnCreateRNNDescriptor) \
  X(cudnnDestroyRNNDescriptor) X(cudnnSetRNNDescriptor_v8) \
  X(cudnnCreateRNNDataDescriptor) X(cudnnDestroyRNNDataDescriptor) \
  X(cudnnSetRNNDataDescriptor) X(cudnnSetTensorNdDescriptor) \
  X(cudnnGetRNNTempSpaceSizes) X(cudnnGetRNNWeightSpaceSize) \
  X(cudnnGetRNNWeightParams) X(cudnnRNNForward) \
  X(cudnnRNNBackwardData_v8) X(cudnnRNNBackwardWeights_v8)
#define DF_CUBLASLT_FUNCTIONS(X) \
  X(cublasLtGetStatusString) X(cublasLtCreate) \
  X(cublasLtDestroy) X(cublasLtMatmulDescCreate) \
  X(cublasLtMatmulDescDestroy) X(cublasLtMatmulDescSetAttribute) \
  X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutDestroy) \
  X(cublasLtMatrixLayoutSetAttribute) X(cublasLtMatmulPreferenceCreate) \
  X(cublasLtMatmulPreferenceDestroy) X(cublasLtMatmulPreferenceSetAttribute) \
  X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmul)
// clang-format on

namespace dropforge::runtime::cuda {

/// Each throws a `Failure` that names the function, unless the status is success.
void check(CUresult status, const char *function);
void check(cudnnStatus_t status, const char *function);
void check(cublasStatus_t status, const char *function);

/// A function of a library. Calling it checks its status.
template <typename Signature>
struct Function {
  template <typename... Arguments>
  void operator()(const Arguments &...arguments) const {
    check(unchecked(arguments...), name);
  }

  /// For a function that gives no status, or a failure that the caller handles or cannot report.
  Signature *unchecked;
  const char *name;
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name.
#define DF_DECLARE_FUNCTION(function) Function<decltype(::function)> function;
struct Driver {
  DF_DRIVER_FUNCTIONS(DF_DECLARE_FUNCTION)
};
struct Cudnn {
  DF_CUDNN_FUNCTIONS(DF_DECLARE_FUNCTION)
};
struct CublasLt {
  DF_CUBLASLT_FUNCTIONS(DF_DECLARE_FUNCTION)
};
#undef DF_DECLARE_FUNCTION

/// These fail with a message that says what to install.
const Driver &driver();
const Cudnn &cudnn();
const CublasLt &cublasLt();

} // namespace dropforge::runtime::cuda

#endif
