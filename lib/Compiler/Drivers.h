// The parts of the commands that call LLVM directly. They are in the compiler's library, so that a
// wheel holds only one copy of LLVM.

#ifndef DROPFORGE_LIB_COMPILER_DRIVERS_H
#define DROPFORGE_LIB_COMPILER_DRIVERS_H

namespace dropforge {

/// The `main` of dropforge-opt. Its help starts with `overview`.
int runOptDriver(int argc, char **argv, const char *overview);

/// LLVM cannot go on once memory or threads run out, and would abort. This installs handlers for
/// the whole process, which print an error and exit with status 1 instead.
void exitOnFatalErrors();

} // namespace dropforge

#endif
