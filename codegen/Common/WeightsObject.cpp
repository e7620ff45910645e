#include "codegen/Common/WeightsObject.h"

#include "codegen/Common/Kernels.h"
#include "llvm/BinaryFormat/ELF.h"

namespace dropforge {

using namespace llvm::ELF;

void writeWeightsObject(const WeightLayout &weights, uint16_t architecture, raw_ostream &os) {
  enum Section : uint8_t { Null, Weights, Symbols, Names, Count };
  // Everything but the weights, which follow it.
  struct alignas(bufferAlignment) Head {
    Elf64_Ehdr file;
    std::array<Elf64_Shdr, Count> sections;
    std::array<Elf64_Sym, 2> symbols;
    std::array<char, 64> names;
  };
  Head head;
  std::memset(static_cast<void *>(&head), 0, sizeof head);

  size_t namesEnd = 1;
  auto addName = [&](StringRef name) {
    llvm::copy(name, &head.names[namesEnd]);
    return Elf64_Word(std::exchange(namesEnd, namesEnd + name.size() + 1));
  };
  llvm::copy(StringRef(ElfMagic), head.file.e_ident);
  head.file.e_ident[EI_CLASS] = ELFCLASS64;
  head.file.e_ident[EI_DATA] = ELFDATA2LSB;
  head.file.e_ident[EI_VERSION] = EV_CURRENT;
  head.file.e_type = ET_REL;
  head.file.e_machine = architecture;
  head.file.e_version = EV_CURRENT;
  head.file.e_ehsize = sizeof(Elf64_Ehdr);
  head.file.e_shoff = offsetof(Head, sections);
  head.file.e_shentsize = sizeof(Elf64_Shdr);
  head.file.e_shnum = Count;
  head.file.e_shstrndx = Names;

  // Never empty, so that the section always ends the file's last segment.
  Elf64_Xword bytes = std::max<int64_t>(weights.bytes, 1);
  head.sections[Weights] = {addName(weightsSection),
                            SHT_PROGBITS,
                            SHF_ALLOC,
                            0,
                            sizeof head,
                            bytes,
                            0,
                            0,
                            bufferAlignment,
                            0};
  head.sections[Symbols] = {addName(".symtab"),  SHT_SYMTAB, 0, 0, offsetof(Head, symbols),
                            sizeof head.symbols, Names,      1, 8, sizeof(Elf64_Sym)};
  head.sections[Names] = {addName(".strtab"), SHT_STRTAB, 0, 0, offsetof(Head, names),
                          sizeof head.names,  0,          0, 1, 0};
  head.symbols[1] = {addName(weightsSymbol), 0, STV_HIDDEN, Weights, 0, bytes};
  head.symbols[1].setBindingAndType(STB_GLOBAL, STT_OBJECT);
  os.write(reinterpret_cast<const char *>(&head), sizeof head);

  int64_t written = 0;
  for (ElementsAttr value : weights.distinct) {
    int64_t offset = weights.getOffset(value);
    HostTensor tensor = HostTensor(value).dense();
    os.write_zeros(offset - written).write(tensor.getBytes().data(), tensor.getBytes().size());
    written = offset + int64_t(tensor.getBytes().size());
  }
  os.write_zeros(bytes - written);
}

} // namespace dropforge
