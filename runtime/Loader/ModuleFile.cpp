#include "runtime/Loader/ModuleFile.h"

#include "runtime/Failure.h"
#include "runtime/Loader/Compatibility.h"

#include <array>
#include <cstring>
#include <vector>

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace dropforge::runtime {
namespace {

#ifdef __x86_64__
constexpr uint16_t hostArchitecture = EM_X86_64;
#else
constexpr uint16_t hostArchitecture = EM_AARCH64;
#endif

/// The start of Dropforge's note.
struct NoteHeader {
  Elf64_Nhdr elf;
  std::array<char, (sizeof(DF_NOTE_NAME) + 3) / 4 * 4> name;
};

FILE *toStream(int descriptor, const char *mode) {
  return descriptor < 0 ? nullptr : fdopen(descriptor, mode);
}

[[noreturn]] void failForeign() {
  fail(DF_INVALID_MODULE,
       "this is not a Dropforge module; dropforge-compile makes one from an ONNX model");
}

} // namespace

/// With O_NONBLOCK, a path that names a pipe is refused at once, and does not wait for a writer.
ModuleFile::ModuleFile(const char *path)
    : file(toStream(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), "rb"), std::fclose) {
  check();
}

ModuleFile::ModuleFile(std::span<const char> bytes)
    : file(toStream(memfd_create("dropforge-module", MFD_CLOEXEC), "w+b"), std::fclose) {
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fflush(file.get()) != 0)
    fail(DF_OUT_OF_RESOURCES, "it cannot be copied: ", std::strerror(errno));
  check();
}

void ModuleFile::check() {
  struct stat status = {};
  if (!file || fstat(fileno(file.get()), &status) != 0)
    fail(DF_INVALID_MODULE, std::strerror(errno));
  if (!S_ISREG(status.st_mode) || status.st_size == 0)
    fail(DF_INVALID_MODULE,
         S_ISREG(status.st_mode) ? "the file is empty" : "this is not a regular file");
  length = status.st_size;

  Elf64_Ehdr header = {};
  read(0, &header, std::min<uint64_t>(length, SELFMAG));
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
    failForeign();
  read(0, &header, sizeof header);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_phentsize != sizeof(Elf64_Phdr))
    failForeign();
  std::vector<Elf64_Phdr> segments(header.e_phnum);
  read(header.e_phoff, segments.data(), segments.size() * sizeof(Elf64_Phdr));

  uint64_t noteEnd = 0;
  for (const Elf64_Phdr &segment : segments) {
    NoteHeader found = {};
    if (segment.p_type != PT_NOTE || segment.p_filesz < sizeof found + sizeof note)
      continue;
    read(segment.p_offset, &found, sizeof found);
    if (found.elf.n_type == DF_NOTE_TYPE &&
        std::memcmp(&found.name, DF_NOTE_NAME, sizeof DF_NOTE_NAME) == 0) {
      read(segment.p_offset + sizeof found, &note, sizeof note);
      noteEnd = segment.p_offset + segment.p_filesz;
    }
  }
  if (note.magic != DF_MAGIC)
    failForeign();
  checkFormat(note);
  checkContents(segments.data(), segments.size() * sizeof(Elf64_Phdr), noteEnd);
  if (header.e_machine != hostArchitecture)
    fail(DF_INVALID_MODULE, "the module is for another architecture, ELF machine ",
         header.e_machine);
  checkCpu(note);

  std::array<uint64_t, 3> key = {status.st_dev, status.st_ino, note.checksum};
  identity = XXH3_64bits(&key, sizeof key);
}

void ModuleFile::read(uint64_t offset, void *data, size_t size) const {
  if (offset > length || size > length - offset)
    fail(DF_INVALID_MODULE, "the module is truncated at ", length, " bytes");
  if (pread(fileno(file.get()), data, size, off_t(offset)) != ssize_t(size))
    fail(DF_INVALID_MODULE, "the module cannot be read: ", std::strerror(errno));
}

/// Reads the file in chunks, and does not map it, so that weights which no run touches take no
/// memory.
void ModuleFile::checkContents(const void *headers, size_t headerBytes, uint64_t noteEnd) const {
  if (length < note.length)
    fail(DF_INVALID_MODULE, "the module is truncated: it has ", length, " of ", note.length,
         " bytes");
  XXH3_state_t hash;
  XXH3_64bits_reset(&hash);
  XXH3_64bits_update(&hash, headers, headerBytes);
  std::vector<char> chunk(size_t(128) << 10);
  for (uint64_t offset = noteEnd; offset < note.length; offset += chunk.size()) {
    size_t size = std::min<uint64_t>(chunk.size(), note.length - offset);
    read(offset, chunk.data(), size);
    XXH3_64bits_update(&hash, chunk.data(), size);
  }
  if (XXH3_64bits_digest(&hash) != note.checksum)
    fail(DF_INVALID_MODULE, "the module is damaged: its checksum does not match");
}

std::string ModuleFile::getLoaderName() const {
  // `dlopen` returns the already loaded library for a name that it has seen, and file descriptors
  // get reused, so "/proc/self/fd/3" could give another module's code. The name therefore encodes
  // the file's identity, each bit as "./" or "/", neither of which changes what the path refers to.
  std::string name = "/proc/self/fd/";
  for (int bit = 0; bit < 64; ++bit)
    name += (identity >> bit & 1) ? "./" : "/";
  return name + std::to_string(fileno(file.get()));
}

} // namespace dropforge::runtime
