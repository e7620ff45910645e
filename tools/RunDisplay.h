// What dropforge-run prints.

#ifndef DROPFORGE_TOOLS_RUNDISPLAY_H
#define DROPFORGE_TOOLS_RUNDISPLAY_H

#include "dropforge/Options.h"
#include "dropforge/runtime.h"

namespace dropforge {

void printInfo(const DfModule *module);
/// The type and shape, the range, and the first few values.
void printSummary(const std::string &name, const ArrayValue &array);
void printTimes(std::vector<double> seconds, int threads);
void printProfile(const DfSession *session, size_t runs);

} // namespace dropforge

#endif
