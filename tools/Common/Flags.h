// How the commands spell the compiler's options. The libraries name options only as data.

#ifndef DROPFORGE_TOOLS_COMMON_FLAGS_H
#define DROPFORGE_TOOLS_COMMON_FLAGS_H

#include "lib/Support/OptionTable.h"

namespace dropforge {

/// The flag of dropforge-compile for an option: "--gpu-arch" for `gpu_arch`. A switch that is on by
/// default gets "--no-". A map's flag is singular, as in "--dim", since each use gives one entry.
std::string getFlag(const OptionInfo &info);

/// What the help shows after the flag, such as "NAME=N" or "cpu|cuda". Empty for a switch.
std::string describeValue(const OptionInfo &info);

/// A setting as a user would type it, such as "--mode=training" or "--constant axes=FILE.npy".
std::string spellAsFlag(const OptionSetting &setting);

} // namespace dropforge

#endif
