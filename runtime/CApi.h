// Defines the opaque handles of runtime.h that several files of the C API use.

#ifndef DROPFORGE_RUNTIME_CAPI_H
#define DROPFORGE_RUNTIME_CAPI_H

#include "runtime/Execution/Session.h"
#include "runtime/Failure.h"

struct DfModule : std::shared_ptr<const dropforge::runtime::Module> {};
struct DfSession : dropforge::runtime::Session {
  using Session::Session;
  using Tensors = dropforge::runtime::Tensors;

  // These put a call's tensors in the runtime's form, which lasts until the next call.
  Tensors adopt(const DfTensor *tensors, size_t count);
  /// Also takes the binding's stream.
  Tensors adoptInputs(const DfBinding &binding);
  Tensors adoptOutputs(const DfBinding &binding);

private:
  /// Members, so that a run allocates nothing.
  std::vector<dropforge::runtime::Tensor> inputs, outputs;
};

namespace dropforge::runtime {

/// Whether a binding is given, and has all of its arrays.
bool isComplete(const DfBinding *binding);

} // namespace dropforge::runtime

#endif
