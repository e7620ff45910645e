#include "dropforge/IR/Ops/LibraryCall.h"

#include "dropforge/IR/Ops/State.h"
#include "lib/IR/Ops/Definition.h"

namespace dropforge {

LogicalResult LibraryCallOp::verify() {
  for (NamedAttribute parameter : getParameters())
    if (!isa<DimsAttr, FloatAttr>(parameter.getValue()))
      return emitOpError() << "parameter " << parameter.getName()
                           << " must be a float or a #df.dims";
  return expectPlaces(*this, getPlacesAttr());
}

Shape LibraryCallOp::encode(Attribute parameter) {
  if (auto number = dyn_cast<FloatAttr>(parameter))
    return {llvm::bit_cast<int64_t>(number.getValueAsDouble())};
  return Shape(cast<DimsAttr>(parameter).getDims());
}

std::optional<Resource> LibraryCallOp::getResource(Mode) {
  return has("ratio") ? std::optional(Resource::CudnnDropout) : std::nullopt;
}

void LibraryCallOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (getRoutine() == Routine::Dropout || (getRoutine() == Routine::Rnn && has("ratio")))
    effects.emplace_back(MemoryEffects::Write::get());
}

static const RegisterOps<LibraryCallOp> registration;

} // namespace dropforge

#include "dropforge/IR/Ops/LibraryCallEnums.cpp.inc"
#define GET_OP_CLASSES
#include "dropforge/IR/Ops/LibraryCall.cpp.inc"
