#include "lib/Cache/Environment.h"

#include "lib/Cache/Descriptor.h"

#include <cstring>
#include <span>
#include <vector>

#include <link.h>

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <fstream>

#include <sys/auxv.h>
#endif

namespace dropforge::cache {
namespace {

namespace fs = std::filesystem;

/// The build ID in a segment of notes, or empty.
std::string parseBuildId(std::string_view notes) {
  auto pad = [](size_t size) { return (size + 3) / 4 * 4; };
  for (Elf64_Nhdr note; notes.size() >= sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    size_t start = sizeof note + pad(note.n_namesz), end = start + pad(note.n_descsz);
    if (end > notes.size())
      break;
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof note).starts_with(ELF_NOTE_GNU))
      return std::string(notes.substr(start, note.n_descsz));
    notes.remove_prefix(end);
  }
  return "";
}

std::string readBuildId(const Descriptor &file) {
  auto read = [&](auto &value, uint64_t offset) {
    return pread(file.get(), &value, sizeof value, off_t(offset)) == sizeof value;
  };
  Elf64_Ehdr header = {};
  read(header, 0);
  Elf64_Phdr segment = {};
  for (size_t index = 0;
       index < header.e_phnum && read(segment, header.e_phoff + index * sizeof segment); ++index) {
    std::array<char, 1024> notes = {};
    if (segment.p_type != PT_NOTE || !read(notes, segment.p_offset))
      continue;
    std::string id = parseBuildId({notes.data(), std::min<size_t>(segment.p_filesz, notes.size())});
    if (!id.empty())
      return id;
  }
  return "";
}

/// The build ID of the loaded library whose file's name starts with `name`, or empty.
std::string findLoadedBuildId(const std::string &name) {
  struct Search {
    std::string_view name;
    std::string id;
  } search = {name, ""};
  auto visit = [](dl_phdr_info *library, size_t, void *context) {
    auto &search = *static_cast<Search *>(context);
    std::string_view path = library->dlpi_name;
    if (!path.substr(path.rfind('/') + 1).starts_with(search.name))
      return 0;
    for (const Elf64_Phdr &segment : std::span(library->dlpi_phdr, library->dlpi_phnum))
      if (segment.p_type == PT_NOTE && search.id.empty())
        search.id = parseBuildId( // NOLINTNEXTLINE(performance-no-int-to-ptr)
            {reinterpret_cast<const char *>(library->dlpi_addr + segment.p_vaddr),
             segment.p_memsz});
    return 1;
  };
  dl_iterate_phdr(visit, &search);
  return search.id;
}

/// A library that is already loaded is the one that compiles, even if an upgrade has since replaced
/// its file.
std::string findBuildId(const fs::path &path) {
  std::string id = findLoadedBuildId(path.filename());
  return id.empty() ? readBuildId(Descriptor::open(AT_FDCWD, path, O_RDONLY)) : id;
}

#ifdef __x86_64__
void addInstructionSets(Hasher &hasher) {
  constexpr std::array<std::pair<unsigned, unsigned>, 6> leaves = {
      {{0, 0}, {1, 0}, {7, 0}, {7, 1}, {0xd, 1}, {0x80000001, 0}}};
  for (auto [leaf, subleaf] : leaves) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
    // In leaf 1, EBX numbers the core that this thread happens to run on.
    hasher.add(eax).add(leaf == 1 ? 0 : ebx).add(ecx).add(edx);
    if (leaf == 1 && (ecx & bit_OSXSAVE)) {
      asm("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0)); // The registers that the kernel saves.
      hasher.add(eax);
    }
  }
}
#else
void addInstructionSets(Hasher &hasher) {
  std::string model;
  std::ifstream("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1") >> model;
  hasher.add(model).add(getauxval(AT_HWCAP)).add(getauxval(AT_HWCAP2));
}
#endif

} // namespace

std::optional<Digest> identifyCompiler(const fs::path &libraryFolder) {
  std::string compiler = findBuildId(libraryFolder / DROPFORGE_COMPILER_FILE);
  if (compiler.empty())
    return std::nullopt;
  Hasher hasher;
  hasher.add(compiler).add(findBuildId(libraryFolder / "dropforge" / "dropforge-link"));
  for (const fs::path &library : std::vector<fs::path>{DROPFORGE_SHARED_LLVM}) {
    std::string id = findBuildId(library);
    hasher.add(id);
    if (std::error_code ignored; id.empty()) // Not every distribution links LLVM with one.
      hasher.add(fs::last_write_time(library, ignored).time_since_epoch().count());
  }
  return hasher.finish();
}

Digest identifyCpu() {
  Hasher hasher;
  addInstructionSets(hasher);
  for (int name : {_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE, _SC_LEVEL3_CACHE_SIZE})
    hasher.add(sysconf(name));
  return hasher.finish();
}

} // namespace dropforge::cache
