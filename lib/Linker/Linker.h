// The body of dropforge-link, the child process in which the compiler links each module.
//
// Linking cannot share the compiler's process: lld keeps global state and resets LLVM's options,
// and LLVM's writer of library stubs takes over the signal handlers.

#ifndef DROPFORGE_LIB_LINKER_LINKER_H
#define DROPFORGE_LIB_LINKER_LINKER_H

namespace dropforge {

/// Runs lld for ELF, and returns its exit status. After the program's name, `argv` holds a scratch
/// folder, the name of the architecture, and then lld's own arguments.
int runLinkDriver(int argc, char **argv);

} // namespace dropforge

#endif
