// Brings a module of an older format up to the current one when it is loaded.
//
// The descriptor is copied, with the fields that its format lacks filled in. The code of a
// module from before 1.2 cannot be changed, and still makes its library calls with a list of
// buffers and a list of integers. So each call site gets a translator from those lists to the
// routine's typed struct.

#ifndef DROPFORGE_RUNTIME_LOADER_MIGRATION_H
#define DROPFORGE_RUNTIME_LOADER_MIGRATION_H

#include "dropforge/abi.h"

#include <functional>
#include <variant>
#include <vector>

namespace dropforge::runtime {

class Migration {
public:
  /// The routines that the old formats have.
  using Call = std::variant<DfMatMulCall, DfConvCall, DfSoftmaxCall, DfDropoutCall, DfRnnCall>;
  using Translator = std::function<Call(void *const *buffers, const int64_t *values)>;

  static bool isNeeded(const DfDescriptor &descriptor) {
    return descriptor.abi_minor < 2 || descriptor.size < int64_t(sizeof descriptor);
  }

  /// Fails if `old` names a routine that its format does not have. `old` must outlive this object.
  explicit Migration(const DfDescriptor &old);
  Migration(const Migration &) = delete;

  /// Has every field of the current format, but keeps the module's own version number.
  const DfDescriptor &getDescriptor() const { return descriptor; }

  /// Translates the arguments of `DfServices::call_untyped`. The result may point into `buffers`.
  Call translate(int64_t index, void *const *buffers, const int64_t *values) const {
    return translators[index](buffers, values);
  }

private:
  DfDescriptor descriptor = {};
  std::vector<DfLaunchInfo> launches;
  std::vector<const DfLaunchInfo *> launchPointers;
  std::vector<Translator> translators; ///< Empty where the launch is a kernel.
  std::vector<int64_t> checkKindsOfFormat10;
  DfExportInfo exportInfo = {};
  std::vector<DfFrozenInfo> frozen;
  std::vector<const DfFrozenInfo *> frozenPointers;
};

} // namespace dropforge::runtime

#endif
