// dropforge-link: lld for ELF. The compiler runs it, so that users need no linker of their own.

#include "lld/Common/Driver.h"
#include "llvm/ADT/ArrayRef.h"

#include <vector>

LLD_HAS_DRIVER(elf)

int main(int argc, char **argv) {
  std::vector<const char *> arguments(argv, argv + argc);
  arguments.front() = "ld.lld";
  return lld::lldMain(arguments, llvm::outs(), llvm::errs(), {{lld::Gnu, &lld::elf::link}}).retCode;
}
