// The programs that are LLVM's drivers. They live in the library, so that a wheel holds LLVM once.

#ifndef DROPFORGE_LIB_COMPILER_DRIVERS_H
#define DROPFORGE_LIB_COMPILER_DRIVERS_H

namespace dropforge {

int runOptDriver(int argc, char **argv);
/// lld keeps global state, so only a process of its own may call this.
int runLinkDriver(int argc, char **argv);

} // namespace dropforge

#endif
