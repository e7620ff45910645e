// What the commands show of a session's profile.

#ifndef DROPFORGE_TOOLS_DISPLAY_PROFILEDISPLAY_H
#define DROPFORGE_TOOLS_DISPLAY_PROFILEDISPLAY_H

#include "dropforge/runtime.h"

#include <string>

namespace dropforge {

/// Prints a table of each kernel's time, as a mean over the `runs` that were profiled.
void printProfile(const DfSession *session, size_t runs);
/// Writes each launch in the Trace Event format, which Perfetto opens.
void writeTrace(const DfSession *session, const std::string &path);

} // namespace dropforge

#endif
