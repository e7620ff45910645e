// A failed call of the runtime's C API as an exception, for the commands and for Python.

#ifndef DROPFORGE_LIB_SUPPORT_RUNTIMEFAILURE_H
#define DROPFORGE_LIB_SUPPORT_RUNTIMEFAILURE_H

#include "dropforge/runtime.h"
#include "lib/Support/OptionTable.h"

#include <stdexcept>

namespace dropforge {

struct RuntimeFailure : std::runtime_error {
  using SpellOption = std::string (*)(const OptionSetting &);

  /// Describes the call that has just failed on this thread. If the runtime suggests compiling with
  /// some option, `spell` gives the words that stand for it in the message.
  static RuntimeFailure fromLastCall(DfStatus status, const DfError &error, SpellOption spell) {
    std::string message = error.message;
    const DfFixIt *given = df_last_fix_it();
    if (!given)
      return {status, message};
    FixIt fix(findOption(given->option)->id);
    if (*given->value && getOptionInfo(fix.option).kind != OptionKind::Switch)
      fix.values = {given->value};
    if (given->offset <= message.size()) // A long message may have been cut before it.
      message.replace(given->offset, given->length, spell(fix));
    return {status, message, fix};
  }

  RuntimeFailure(DfStatus status, const std::string &message, std::optional<FixIt> fix = {})
      : runtime_error(message), status(status), fix(std::move(fix)) {}

  DfStatus status;
  std::optional<FixIt> fix;
};

} // namespace dropforge

#endif
