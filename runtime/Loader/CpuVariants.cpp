#include "runtime/Loader/CpuVariants.h"

#include "lib/Support/Repack.h"
#include "runtime/Failure.h"
#include "runtime/Loader/Compatibility.h"

#include <algorithm>
#include <array>
#include <bit>

#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

namespace dropforge::runtime {
namespace {

/// How well code that is tuned for some CPU suits this one.
enum class Likeness : uint8_t { OtherKind, Untuned, SameMaker, SameKind };

#ifdef __x86_64__
Likeness compareWithHost(std::string_view cpu) {
  // The builtin takes only literals. Newer CPUs differ from these in their instruction sets.
#define IS_HOST(name) (cpu == (name) && __builtin_cpu_is(name))
  if (IS_HOST("nehalem") || IS_HOST("westmere") || IS_HOST("sandybridge") || IS_HOST("ivybridge") ||
      IS_HOST("haswell") || IS_HOST("broadwell") || IS_HOST("skylake") || IS_HOST("alderlake") ||
      IS_HOST("skylake-avx512") || IS_HOST("cascadelake") || IS_HOST("cooperlake") ||
      IS_HOST("icelake-client") || IS_HOST("icelake-server") || IS_HOST("tigerlake") ||
      IS_HOST("rocketlake") || IS_HOST("sapphirerapids") || IS_HOST("znver1") ||
      IS_HOST("znver2") || IS_HOST("znver3"))
    return Likeness::SameKind;
#undef IS_HOST
  if (cpu.starts_with("x86-64"))
    return Likeness::Untuned;
  bool isAmd = cpu.starts_with("znver") || cpu.starts_with("bdver") || cpu.starts_with("btver");
  return (isAmd ? __builtin_cpu_is("amd") : __builtin_cpu_is("intel")) ? Likeness::SameMaker
                                                                       : Likeness::OtherKind;
}
#else
Likeness compareWithHost(std::string_view cpu) {
  constexpr uint64_t arm = 0x41;
  constexpr auto parts = std::to_array<std::pair<uint64_t, std::string_view>>({
      {0xd03, "cortex-a53"},
      {0xd05, "cortex-a55"},
      {0xd08, "cortex-a72"},
      {0xd0b, "cortex-a76"},
      {0xd0c, "neoverse-n1"},
      {0xd40, "neoverse-v1"},
      {0xd41, "cortex-a78"},
      {0xd49, "neoverse-n2"},
      {0xd4f, "neoverse-v2"},
      {0xd84, "neoverse-v3"},
      {0xd8e, "neoverse-n3"},
  });
  // The register names the core's designer and its part. Linux emulates the read.
  uint64_t midr = 0;
  if (getauxval(AT_HWCAP) & HWCAP_CPUID)
    asm volatile("mrs %0, midr_el1" : "=r"(midr));
  if ((midr >> 24 & 0xff) == arm && std::ranges::count(parts, std::pair(midr >> 4 & 0xfff, cpu)))
    return Likeness::SameKind;
  return cpu == "generic" ? Likeness::Untuned : Likeness::OtherKind;
}
#endif

const DfCpuVariant &findPinned(std::span<const DfCpuVariant *const> variants,
                               std::string_view pinned) {
  std::vector<std::string> names;
  for (const DfCpuVariant *variant : variants) {
    if (names.emplace_back(variant->descriptor->cpu) != pinned)
      continue;
    if (std::string missing = listMissingFeatures(variant->cpu_features); !missing.empty())
      fail(DF_INVALID_MODULE, cpuVariable, " asks for the code for ", quote(pinned),
           ", which needs CPU features that this machine lacks: ", missing);
    return *variant;
  }
  fail(DF_INVALID_MODULE, cpuVariable, " asks for the code for ", quote(pinned),
       ", but the module has code for ", text::list(names));
}

/// Takes the whole pages among some bytes of a mapped file out of this process's memory.
void dropPages(const char *bytes, size_t size) {
  void *first = const_cast<char *>(bytes);
  if (size_t page = getpagesize(); std::align(page, page, first, size))
    madvise(first, size / page * page, MADV_DONTNEED);
}

} // namespace

const DfCpuVariant &chooseCpuVariant(std::span<const DfCpuVariant *const> variants) {
  if (const char *pinned = std::getenv(cpuVariable); pinned && *pinned)
    return findPinned(variants, pinned);
  std::vector<const DfCpuVariant *> runnable;
  std::vector<std::string> obstacles;
  for (const DfCpuVariant *variant : variants)
    if (std::string missing = listMissingFeatures(variant->cpu_features); missing.empty())
      runnable.push_back(variant);
    else
      obstacles.push_back(printable(variant->descriptor->cpu) + " needs " + missing);
  if (runnable.empty())
    fail(DF_INVALID_MODULE,
         "the code for each of the module's CPUs needs features that this machine lacks: ",
         text::join(obstacles, "; "), "; add an older CPU to ", fixIt(OptionId::cpu));
  return *std::ranges::max(runnable, {}, [](const DfCpuVariant *variant) {
    std::string_view cpu = variant->descriptor->cpu;
    return std::tuple(std::popcount(variant->cpu_features), compareWithHost(cpu), cpu);
  });
}

Block repackWeights(const DfDescriptor &descriptor, bool isMappedFile) {
  std::span plans(descriptor.repacks, descriptor.repack_count);
  if (plans.empty())
    return {};
  Block block((plans.back()->to.offset & ~DF_REPACKED) + plans.back()->to.bytes);
  auto locate = [&](int64_t offset) { return locateWeights(descriptor, block, offset); };
  for (const DfRepack *plan : plans) {
    char *to = const_cast<char *>(locate(plan->to.offset));
    repack(*plan, locate(plan->from.offset),
           reinterpret_cast<const double *>(locate(plan->transform_offset)), to);
    applyPatches({locate(plan->patch_offset), size_t(plan->patch_bytes)}, to);
    if (isMappedFile && !(plan->from.offset & DF_REPACKED))
      dropPages(locate(plan->from.offset), plan->from.bytes);
  }
  return block;
}

} // namespace dropforge::runtime
