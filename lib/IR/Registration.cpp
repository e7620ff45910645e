#include "dropforge/IR/Registration.h"

namespace dropforge {

static constinit const Registration *latest = nullptr;

Registration::Registration(Phase phase, void (*apply)(DropforgeDialect &)) noexcept
    : phase(phase), apply(apply), next(std::exchange(latest, this)) {}

void Registration::applyAll(DropforgeDialect &dialect) {
  for (Phase phase : {AddOps, AttachInterfaces})
    for (const Registration *registration = latest; registration; registration = registration->next)
      if (registration->phase == phase)
        registration->apply(dialect);
}

} // namespace dropforge
