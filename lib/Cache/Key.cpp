#include "lib/Cache/Key.h"

#include "lib/Cache/Environment.h"
#include "lib/Cache/ExternalFiles.h"
#include "lib/Support/DataFiles.h"
#include "lib/Support/OptionTable.h"

#include <sys/mman.h>

namespace dropforge::cache {
namespace {

namespace fs = std::filesystem;

/// Adds the value of any option.
template <typename Value>
void addValue(Hasher &hasher, const Value &value) {
  if constexpr (requires { hasher.add(value); }) {
    hasher.add(value);
  } else if constexpr (std::is_same_v<Value, ArrayValue>) {
    addValue(hasher.add(value.elementType).add(value.bytes), value.shape);
  } else if constexpr (requires { value.has_value(); }) {
    if (hasher.add(value.has_value()); value)
      addValue(hasher, *value);
  } else if constexpr (requires { value.first; }) {
    addValue(hasher.add(value.first), value.second);
  } else {
    hasher.add(uint64_t(value.size()));
    for (const auto &item : value)
      addValue(hasher, item);
  }
}

/// Without this CPU in its key, an entry for a named CPU serves every machine.
bool dependsOnThisCpu(const CompileOptions &options) {
  return (options.cpu.empty() && options.target == TargetOption::Cpu) ||
         (options.cpu + options.tilesFor).find("native") != std::string::npos;
}

/// The suffix of a model in text, or empty for binary ONNX.
std::string findTextSuffix(std::string path) {
  for (char &letter : path)
    letter = char(std::tolower(uint8_t(letter)));
  return path.ends_with(".mlir") ? ".mlir" : path.ends_with(".onnxtxt") ? ".onnxtxt" : "";
}

} // namespace

KeyBuilder::KeyBuilder(const CompileOptions &options, const fs::path &libraryFolder) {
  std::optional<Digest> compiler = identifyCompiler(libraryFolder);
  isComplete = compiler.has_value();
  contents.add(compiler.value_or(Digest()))
      .add(dependsOnThisCpu(options) ? identifyCpu() : Digest());
  forEachOption(options, [&]<OptionKind Kind>(const OptionInfo &, const auto &field) {
    if constexpr (Kind != OptionKind::Path)
      addValue(contents, field);
    else if (contents.add(field.empty()); !field.empty())
      addFile(field);
  });
}

KeyBuilder &KeyBuilder::add(const Source &source) {
  std::string suffix = findTextSuffix(source.path);
  // The positions in MLIR text hold its path, and they may reach the output.
  contents.add("source").add(suffix).add(suffix == ".mlir" ? source.path : "");
  if (source.contents) {
    contents.add(hashBytes(*source.contents));
    return *this;
  }
  Descriptor file = addFile(source.path);
  if (!isComplete || !suffix.empty())
    return *this;
  size_t size = file.getStatus().st_size;
  void *bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (bytes == MAP_FAILED) {
    isComplete = false;
    return *this;
  }
  std::shared_ptr<void> mapping(bytes, [size](void *bytes) { munmap(bytes, size); });
  addExternalData({static_cast<const char *>(bytes), size}, fs::path(source.path).parent_path());
  return *this;
}

KeyBuilder &KeyBuilder::add(std::string_view purpose, const Digest &digest) {
  contents.add(purpose).add(digest);
  return *this;
}

std::optional<Key> KeyBuilder::finish() const {
  if (!isComplete)
    return std::nullopt;
  return Key{contents.finish(), versions.finish(), externalFiles};
}

Descriptor KeyBuilder::addFile(const fs::path &path) {
  // Merely opening a named pipe would take its writer from the compiler.
  std::error_code ignored;
  Descriptor file = fs::is_regular_file(path, ignored) ? Descriptor::open(AT_FDCWD, path, O_RDONLY)
                                                       : Descriptor();
  struct stat status = file.getStatus();
  std::optional<Digest> digest = file ? hashFile(file.get(), status.st_size) : std::nullopt;
  isComplete &= digest.has_value();
  contents.add(digest.value_or(Digest()));
  versions.add(status.st_dev).add(status.st_ino);
  versions.add(status.st_ctim.tv_sec).add(status.st_ctim.tv_nsec);
  return file;
}

void KeyBuilder::addExternalData(std::string_view model, const fs::path &folder) {
  for (const std::string &name : listExternalFiles(model)) {
    std::error_code error;
    fs::path home = fs::canonical(folder / ".", error), path = fs::canonical(home / name, error);
    // The compiler fails if it needs such a file, but the tensor may be unused, or replaced.
    if (error || !isDataLocation(name) || !mayReadData(home, path))
      continue;
    contents.add(name);
    addFile(path);
    externalFiles.insert(name);
  }
}

} // namespace dropforge::cache
