// What the programs need of LLVM. It lives in the library, so that a wheel holds LLVM once.

#ifndef DROPFORGE_LIB_COMPILER_DRIVERS_H
#define DROPFORGE_LIB_COMPILER_DRIVERS_H

namespace dropforge {

int runOptDriver(int argc, char **argv);

/// LLVM cannot go on once memory or threads run out, and would abort. This makes it an error with
/// status 1, for the whole process.
void exitOnFatalErrors();

} // namespace dropforge

#endif
