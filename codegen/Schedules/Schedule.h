// How a leading op gets its schedule. The file that writes an op's loops ends with a description of
// them, which is all that fusion, the memory plan, the profile and the kernel generator know about
// that op:
//
//   static const RegisterSchedule<PoolOp> poolSchedule({.emit = schedulePool});
//
// A schedule computes only its leading op, and leaves the prologue and the epilogue to
// `ElementEmitter`.
//
// A schedule in this folder serves every device, and never tests which one it is for. One that
// suits only a CPU goes in codegen/CPU, and that op's loops for a GPU in a file of codegen/CUDA
// that ends with a `RegisterGpuSchedule`.

#ifndef DROPFORGE_CODEGEN_SCHEDULES_SCHEDULE_H
#define DROPFORGE_CODEGEN_SCHEDULES_SCHEDULE_H

#include "codegen/Builder/ElementEmitter.h"
#include "dropforge/IR/Registration.h"

namespace dropforge {

/// The answers to `LeadingOpInterface` for one op. The defaults suit a schedule that loads its
/// operands from memory, and passes each vector of its result to `ElementEmitter::storeResults`.
template <typename Op>
struct Schedule {
  /// Writes the loops. It is not called if the result is known to be empty.
  void (*emit)(KernelBuilder &, Op) = nullptr;
  /// Emits an error for an op or a target that `emit` cannot handle.
  LogicalResult (*verify)(Op, const Target &) = nullptr;
  MultiplyAdds (*countMultiplyAdds)(Op) = nullptr;
  /// Whether this op needs all its operands in memory, whatever the next two fields allow.
  bool (*refusesPrologues)(Op) = nullptr;
  Prologue firstOperand = Prologue::None, otherOperands = Prologue::None;
  Epilogue epilogue = Epilogue::Any;
  Overwrites overwrites = Overwrites::EpilogueInputs;
};

namespace detail {
/// What was registered for `Op`. An external model can have no state, so these are globals.
template <typename Op>
constinit inline Schedule<Op> defaultSchedule;
template <typename Op>
constinit inline Schedule<Op> gpuSchedule;
} // namespace detail

/// Makes `Op` a leading op, in every context that loads the dialect.
template <typename Op>
class RegisterSchedule : Registration {
public:
  explicit RegisterSchedule(const Schedule<Op> &description) noexcept
      : Registration(AttachInterfaces, [](DropforgeDialect &dialect) {
          Op::template attachInterface<Model>(*dialect.getContext());
        }) {
    detail::defaultSchedule<Op> = description;
  }

private:
  static const Schedule<Op> &getSchedule(Operation *op) {
    bool usesGpuSchedule = detail::gpuSchedule<Op>.emit && getTarget(op).isGpu();
    return usesGpuSchedule ? detail::gpuSchedule<Op> : detail::defaultSchedule<Op>;
  }

  struct Model : LeadingOpInterface::ExternalModel<Model, Op> {
    Prologue getPrologue(Operation *op, unsigned operand) const {
      const Schedule<Op> &schedule = getSchedule(op);
      if (schedule.refusesPrologues && schedule.refusesPrologues(cast<Op>(op)))
        return Prologue::None;
      return operand == 0 ? schedule.firstOperand : schedule.otherOperands;
    }
    Epilogue getEpilogue(Operation *op) const { return getSchedule(op).epilogue; }
    Overwrites getOverwrites(Operation *op) const { return getSchedule(op).overwrites; }
    MultiplyAdds countMultiplyAdds(Operation *op) const {
      auto count = getSchedule(op).countMultiplyAdds;
      return count ? count(cast<Op>(op)) : MultiplyAdds();
    }
    LogicalResult verifySchedulable(Operation *op, const Target &target) const {
      auto verify = getSchedule(op).verify;
      return verify ? verify(cast<Op>(op), target) : success();
    }
    void emitLoops(Operation *op, KernelBuilder &builder) const {
      getSchedule(op).emit(builder, cast<Op>(op));
    }
  };
};

/// Replaces the schedule of `Op`, which must also have a `RegisterSchedule`, in a module whose
/// target is a GPU. The whole description is replaced, so the GPU's schedule may fuse other
/// neighbours.
template <typename Op>
struct RegisterGpuSchedule {
  explicit RegisterGpuSchedule(const Schedule<Op> &description) noexcept {
    detail::gpuSchedule<Op> = description;
  }
};

} // namespace dropforge

#endif
