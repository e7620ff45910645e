// How a source file adds ops, schedules or gradients to the dialect. The file defines a constant of
// a class derived from `Registration`, and no central list needs to name it.

#ifndef DROPFORGE_IR_REGISTRATION_H
#define DROPFORGE_IR_REGISTRATION_H

#include "dropforge/IR/Dialect.h"

namespace dropforge {

/// A function that runs whenever a context loads the dialect. Each one has static storage, so the
/// list of them is complete once the library has loaded, and never changes.
class Registration {
public:
  /// An interface can be attached only to an op that the context knows, so ops come first.
  enum Phase : uint8_t { AddOps, AttachInterfaces };

  Registration(Phase phase, void (*apply)(DropforgeDialect &)) noexcept;
  Registration(const Registration &) = delete;

  static void applyAll(DropforgeDialect &dialect);

private:
  Phase phase;
  void (*apply)(DropforgeDialect &);
  const Registration *next;
};

/// Adds `Ops` to the dialect.
template <typename... Ops>
struct RegisterOps : Registration {
  RegisterOps() noexcept
      : Registration(AddOps, [](DropforgeDialect &dialect) {
          (mlir::RegisteredOperationName::insert<Ops>(dialect), ...);
        }) {}
};

} // namespace dropforge

#endif
