// Tables of the functions of NVIDIA's driver, cuDNN and cuBLASLt. Each library is loaded when it is
// first needed, so the runtime has no link-time dependency on any of them.

#ifndef DROPFORGE_RUNTIME_CUDA_LIBRARIES_H
#define DROPFORGE_RUNTIME_CUDA_LIBRARIES_H

#include "runtime/CUDA/SharedLibrary.h"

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
  X(cuMemcpyDtoHAsync) X(cuModuleLoadDataEx) \
  X(cuModuleUnload) X(cuModuleGetFunction) \
  X(cuLaunchKernel) X(cuMemcpyDtoDAsync) \
  X(cuCtxGetCurrent) X(cuDeviceGetCount) \
  X(cuStreamQuery) X(cuStreamWaitEvent) \
  X(cuEventCreate) X(cuEventDestroy) \
  X(cuEventRecord) X(cuMemsetD32Async) \
  X(cuDeviceGetUuid) X(cuEventSynchronize) \
  X(cuMemHostAlloc) X(cuMemFreeHost) \
  X(cuMemcpyDtoH) X(cuPointerGetAttributes) \
  X(cuStreamIsCapturing) X(cuStreamBeginCapture) \
  X(cuStreamEndCapture) X(cuGraphDestroy) \
  X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) \
  X(cuGraphExecDestroy) X(cuCtxSynchronize)
#define DF_CUDNN_FUNCTIONS(X) \
  X(cudnnGetVersion) X(cudnnGetCudartVersion) X(cudnnGetErrorString) \
  X(cudnnGetLastErrorString) X(cudnnCreate) \
  X(cudnnDestroy) X(cudnnSetStream) \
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

template <>
void check(CUresult status, const char *function);
template <>
void check(cudnnStatus_t status, const char *function);
template <>
void check(cublasStatus_t status, const char *function);

struct Driver {
  DF_DRIVER_FUNCTIONS(DF_DECLARE_FUNCTION)
};
struct Cudnn {
  DF_CUDNN_FUNCTIONS(DF_DECLARE_FUNCTION)
  Library library;
};
struct CublasLt {
  DF_CUBLASLT_FUNCTIONS(DF_DECLARE_FUNCTION)
};

// Each accessor loads its library on first use, or fails with a message that says what to install.
const Driver &driver();
const Cudnn &cudnn();
const CublasLt &cublasLt();

/// Any function of the loaded cuDNN, or null.
inline void *findInCudnn(const char *name) { return cudnn().library.findIfAny(name); }
/// Loads NVRTC, with which some of cuDNN's engines compile their kernels. cuDNN asks for it by its
/// bare name, and so gets this copy.
void loadNvrtc();

/// How to get `package` from pip, in the variant for this driver, without harm to PyTorch.
std::string adviseInstalling(std::string_view package);

} // namespace dropforge::runtime::cuda

#endif
