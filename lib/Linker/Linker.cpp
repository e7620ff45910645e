#include "lib/Linker/Linker.h"

#include "lld/Common/Driver.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/BinaryFormat/ELF.h"
#include "llvm/InterfaceStub/ELFObjHandler.h"
#include "llvm/InterfaceStub/IFSStub.h"
#include "llvm/TargetParser/Triple.h"

#include <array>
#include <deque>

LLD_HAS_DRIVER(elf)

namespace dropforge {
namespace {

using llvm::StringRef;

struct SystemLibrary {
  llvm::StringLiteral name;
  /// The names of its functions that a module may call, separated by spaces.
  llvm::StringLiteral functions;
};

/// All that a module may import. The link fails on any other undefined symbol.
constexpr std::array<SystemLibrary, 2> systemLibraries = {{
    {"libc.so.6", "memcpy memmove memset"},
    {"libm.so.6",
     "acos acosf acosh acoshf asin asinf asinh asinhf atan atanf atanh atanhf ceil ceilf "
     "cos cosf cosh coshf erf exp exp2 exp2f exp10 exp10f floor floorf fmod fmodf log "
     "pow powf sin sinf sincos sincosf sinh sinhf tan tanf tanh"},
}};

/// Writes a shared object that has the library's symbols and no code. Linking against it needs no
/// C library to be installed, for this machine or for the target.
llvm::Error writeLibraryStub(StringRef path, SystemLibrary library, StringRef architecture) {
  llvm::ifs::IFSStub stub;
  stub.SoName = library.name.str();
  stub.Target.Arch =
      llvm::ELF::convertTripleArchTypeToEMachine(llvm::Triple(architecture).getArch());
  stub.Target.BitWidth = llvm::ifs::IFSBitWidthType::IFS64;
  stub.Target.Endianness = llvm::ifs::IFSEndiannessType::Little;
  for (StringRef function : llvm::split(library.functions, ' '))
    stub.Symbols.emplace_back(function.str()).Type = llvm::ifs::IFSSymbolType::Func;
  return llvm::ifs::writeBinaryStub(path, stub);
}

} // namespace

int runLinkDriver(int argc, char **argv) {
  auto fail = [](const llvm::Twine &message) {
    llvm::errs() << message << '\n';
    return 1;
  };
  if (argc < 3)
    return fail("this program is only for Dropforge's compiler to run");
  std::string folder = argv[1], architecture = argv[2];
  std::vector<const char *> arguments = {"ld.lld"};
  arguments.insert(arguments.end(), argv + 3, argv + argc);

  std::deque<std::string> stubs; // A deque keeps the addresses that `arguments` holds.
  if (llvm::is_contained(arguments, StringRef("--shared")))
    for (SystemLibrary library : systemLibraries) {
      arguments.push_back(stubs.emplace_back(folder + "/" + library.name.str()).c_str());
      if (llvm::Error error = writeLibraryStub(stubs.back(), library, architecture))
        return fail(llvm::toString(std::move(error)));
    }
  return lld::lldMain(arguments, llvm::outs(), llvm::errs(), {{lld::Gnu, &lld::elf::link}}).retCode;
}

} // namespace dropforge
