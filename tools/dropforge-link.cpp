// dropforge-link: lld for ELF. The compiler runs it, so that users need no linker of their own.

#include "lib/Linker/Linker.h"

int main(int argc, char **argv) { return dropforge::runLinkDriver(argc, argv); }
