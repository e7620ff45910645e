// Dispatches a module's library calls to cuDNN and cuBLASLt.
//
// To add a routine, give it a `DfRoutine` and a struct in abi.h, a class beside `MatMul` that
// queues such a struct, and a case in `LibraryCalls::visit`.

#ifndef DROPFORGE_RUNTIME_CUDA_LIBRARYCALLS_H
#define DROPFORGE_RUNTIME_CUDA_LIBRARYCALLS_H

#include "runtime/CUDA/Routines.h"

namespace dropforge::runtime::cuda {

/// Owns what each family of routines keeps for one stream, such as descriptors and plans.
class LibraryCalls {
public:
  /// Sets up only the families that `launches` use, so a library is loaded only if it is called.
  LibraryCalls(Stream &stream, std::span<const DfLaunchInfo *const> launches);

  /// Queues a call, with the arguments of `DfServices::call_library`.
  void queue(DfRoutine routine, const void *call, size_t bytes);

  /// Null if no call draws dropout masks.
  DropoutStates *getDropoutStates() { return dropoutStates ? &*dropoutStates : nullptr; }

private:
  /// Calls `action` on the family that implements `routine`, which is created on first use.
  void visit(DfRoutine routine, auto action);

  Stream &stream;
  std::optional<DropoutStates> dropoutStates;
  std::unique_ptr<RoutineFamily<DfMatMulCall>> matMul;
  std::unique_ptr<RoutineFamily<DfConvCall>> convolution;
  std::unique_ptr<RoutineFamily<DfAttentionCall>> attention;
  std::unique_ptr<RoutineFamily<DfSoftmaxCall>> softmax;
  std::unique_ptr<RoutineFamily<DfDropoutCall>> dropout;
  std::unique_ptr<RoutineFamily<DfRnnCall>> recurrent;
};

} // namespace dropforge::runtime::cuda

#endif
