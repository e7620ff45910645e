#include "runtime/Loader/Compatibility.h"

#include "runtime/Failure.h"

#include <vector>

#include <sys/auxv.h>

namespace dropforge::runtime {
namespace {

struct Feature {
  const char *name;
  bool isPresent;
};

#ifdef __x86_64__
#define DESCRIBE_FEATURE(name) {name, bool(__builtin_cpu_supports(name))},
std::vector<Feature> listFeatures() { return {DF_X86_FEATURES(DESCRIBE_FEATURE)}; }
#else
std::vector<Feature> listFeatures() {
  // These are the DF_AARCH64_FEATURES, in order.
  return {{"dotprod", (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0}};
}
#endif

/// The names of the features that `bits` has, or with `onlyMissing` those that this CPU lacks.
std::string joinFeatures(uint64_t bits, bool onlyMissing) {
  std::string names;
  for (Feature feature : listFeatures()) {
    if ((bits & 1) && !(onlyMissing && feature.isPresent))
      names += (names.empty() ? "" : " ") + std::string(feature.name);
    bits >>= 1;
  }
  if (bits != 0)
    fail(DF_INVALID_MODULE, "the module is damaged: it names CPU features that do not exist");
  return names;
}

} // namespace

void checkFormat(const DfNote &note) {
  if (note.abi_major != DF_ABI_MAJOR || note.abi_minor > DF_ABI_MINOR)
    fail(DF_INVALID_MODULE, "the module has format ", note.abi_major, ".", note.abi_minor,
         ", but this runtime reads up to ", DF_ABI_MAJOR, ".", DF_ABI_MINOR, "; upgrade Dropforge");
}

void checkCpu(const DfNote &note) {
  if (std::string missing = listMissingFeatures(note.cpu_features); !missing.empty())
    fail(DF_INVALID_MODULE, "the module needs CPU features that this machine lacks: ", missing,
         "; compile it here, or for an older CPU with ", fixIt(OptionId::cpu));
}

void checkRoutines(const DfDescriptor &descriptor) {
  for (const DfLaunchInfo *launch : std::span(descriptor.launches, descriptor.launch_count))
    if (launch->routine < 0 || launch->routine >= DF_ROUTINE_COUNT)
      fail(DF_INVALID_MODULE, "the module calls an unknown library routine, ",
           quote(launch->kernel));
}

std::string listCpuFeatures(uint64_t bits) { return joinFeatures(bits, /*onlyMissing=*/false); }

std::string listMissingFeatures(uint64_t bits) { return joinFeatures(bits, /*onlyMissing=*/true); }

} // namespace dropforge::runtime
