// dropforge-compile --check. ONNX Runtime is usually installed only as a Python package, so the
// comparison is in python/dropforge/_check, and this hands the module over to it.

#ifndef DROPFORGE_TOOLS_CHECK_CHECK_H
#define DROPFORGE_TOOLS_CHECK_CHECK_H

#include "dropforge/Compiler.h"
#include "tools/Common/CommandLine.h"

#include <filesystem>

namespace dropforge {

class Check {
public:
  Check() = default;
  Check(const Check &) = delete;
  Check &operator=(const Check &) = delete;
  ~Check();

  void addFlags(CLI::App &app);
  bool isWanted() const { return wantsCheck; }

  /// Refuses what cannot be checked. Returns the module's path, which is a temporary one if
  /// `outputPath` is empty.
  std::string prepare(const Source &source, const CompileOptions &options,
                      const std::string &outputPath);
  /// Prints the comparison. Throws if the two disagree, or could not be compared.
  void run(const Source &source, CompileOptions options, const std::string &module) const;

private:
  bool wantsCheck = false;
  std::string inputsPath;
  int threads = 0;
  std::optional<uint64_t> seed;
  /// A private folder for the files that pass between the two processes.
  std::filesystem::path folder;
};

} // namespace dropforge

#endif
