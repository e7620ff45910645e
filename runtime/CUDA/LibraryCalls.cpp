#include "runtime/CUDA/LibraryCalls.h"

#include "runtime/Failure.h"

#include <algorithm>
#include <cstring>

namespace dropforge::runtime::cuda {

void LibraryCalls::visit(DfRoutine routine, auto action) {
  auto use = [&](auto &family, auto make, auto... arguments) {
    if (!family)
      family = make(stream, arguments...);
    action(*family);
  };
  switch (routine) {
  case DF_MATMUL:
    return use(matMul, makeMatMul);
  case DF_CONV:
  case DF_CONV_TRANSPOSE:
  case DF_FILTER_GRADIENT:
    return use(convolution, makeConvolution);
  case DF_ATTENTION:
  case DF_ATTENTION_GRADIENT:
    return use(attention, makeAttention);
  case DF_SOFTMAX:
  case DF_SOFTMAX_GRADIENT:
    return use(softmax, makeSoftmax);
  case DF_DROPOUT:
  case DF_DROPOUT_GRADIENT:
    return use(dropout, makeDropout, getDropoutStates());
  case DF_RNN:
  case DF_RNN_GRADIENT:
    return use(recurrent, makeRecurrent, getDropoutStates());
  case DF_NO_ROUTINE:
  case DF_ROUTINE_COUNT:
    break;
  }
  fail(DF_INVALID_MODULE, "the module calls a kernel as if it were a library routine");
}

LibraryCalls::LibraryCalls(Stream &stream, std::span<const DfLaunchInfo *const> launches)
    : stream(stream) {
  if (std::ranges::any_of(launches, &DfLaunchInfo::uses_dropout_states))
    dropoutStates.emplace(stream);
  // A missing library is thus reported when the session starts, and not in the middle of a run.
  for (const DfLaunchInfo *launch : launches)
    if (launch->routine != DF_NO_ROUTINE)
      visit(DfRoutine(launch->routine), [](auto &) {});
}

void LibraryCalls::queue(DfRoutine routine, const void *call, size_t bytes) {
  visit(routine, [&]<typename Call>(RoutineFamily<Call> &family) {
    Call typed = {};
    std::memcpy(&typed, call, std::min(bytes, sizeof typed));
    family.queue(routine, typed);
  });
}

} // namespace dropforge::runtime::cuda
