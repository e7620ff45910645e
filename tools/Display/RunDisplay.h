// What the commands print about modules, arrays and runs.

#ifndef DROPFORGE_TOOLS_DISPLAY_RUNDISPLAY_H
#define DROPFORGE_TOOLS_DISPLAY_RUNDISPLAY_H

#include "dropforge/Options.h"
#include "dropforge/runtime.h"

#include <span>

namespace dropforge {

/// An element type and a shape, such as "float32 [batch, 10]".
std::string describe(const DfTensorSpec &spec);
std::string describe(const std::string &elementType, std::span<const int64_t> shape);

/// Prints a module's signature, mode, parameters, metadata and requirements.
void printInfo(const DfModule *module);
/// Prints an array's type, shape, range and first few values.
void printSummary(const std::string &name, const ArrayValue &array);
/// Prints the median, the minimum and the 90th percentile of the runs' times.
void printTimes(std::vector<double> seconds, int threads);

} // namespace dropforge

#endif
