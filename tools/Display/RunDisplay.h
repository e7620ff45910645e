// What the commands print about modules, arrays and runs.

#ifndef DROPFORGE_TOOLS_DISPLAY_RUNDISPLAY_H
#define DROPFORGE_TOOLS_DISPLAY_RUNDISPLAY_H

#include "dropforge/Options.h"
#include "dropforge/runtime.h"

#include <span>

namespace dropforge {

/// Such as "float32 [batch, 10]".
std::string describe(const DfTensorSpec &spec);
std::string describe(const std::string &elementType, std::span<const int64_t> shape);

void printInfo(const DfModule *module);
/// The type and shape, the range, and the first few values.
void printSummary(const std::string &name, const ArrayValue &array);
void printTimes(std::vector<double> seconds, int threads);

} // namespace dropforge

#endif
