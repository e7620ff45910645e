// How a leading op gets its schedule. The file that writes an op's loops ends with a description of
// them, which is all that fusion, the memory plan, the profile and the kernel generator know about
// that op:
//
//     static const RegisterSchedule<SortOp> sort({.emit = scheduleSort, .epilogue =
//     Epilogue::None});
//
// A schedule computes only its leading op, and leaves the prologue and the epilogue to
// `ElementEmitter`.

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
  Prologue firstOperand = Prologue::None, otherOperands = Prologue::None;
  Epilogue epilogue = Epilogue::Any;
  Overwrites overwrites = Overwrites::EpilogueInputs;
};

/// Makes `Op` a leading op, in every context that loads the dialect.
template <typename Op>
class RegisterSchedule : Registration {
public:
  explicit RegisterSchedule(const Schedule<Op> &description) noexcept
      : Registration(AttachInterfaces, [](DropforgeDialect &dialect) {
          Op::template attachInterface<Model>(*dialect.getContext());
        }) {
    schedule = description;
  }

private:
  // An external model can have no state, so the description is a static member.
  static constinit inline Schedule<Op> schedule;

  struct Model : LeadingOpInterface::ExternalModel<Model, Op> {
    Prologue getPrologue(Operation *, unsigned operand) const {
      return operand == 0 ? schedule.firstOperand : schedule.otherOperands;
    }
    Epilogue getEpilogue(Operation *) const { return schedule.epilogue; }
    Overwrites getOverwrites(Operation *) const { return schedule.overwrites; }
    MultiplyAdds countMultiplyAdds(Operation *op) const {
      return schedule.countMultiplyAdds ? schedule.countMultiplyAdds(cast<Op>(op)) : MultiplyAdds();
    }
    LogicalResult verifySchedulable(Operation *op, const Target &target) const {
      return schedule.verify ? schedule.verify(cast<Op>(op), target) : success();
    }
    void emitLoops(Operation *op, KernelBuilder &builder) const {
      schedule.emit(builder, cast<Op>(op));
    }
  };
};

/// Writes the loops of a kernel that has no leading op.
void scheduleElementwise(KernelBuilder &builder);

} // namespace dropforge

#endif
