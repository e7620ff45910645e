#include "lib/Compiler/Targets.h"

#include "dropforge/Codegen/Machine.h"
#include "dropforge/IR/Conventions.h"
#include "llvm/ADT/MapVector.h"

namespace dropforge {
namespace {

/// The items of a list with commas. An empty string is one empty item, which means the default.
llvm::Expected<SmallVector<StringRef>> splitNames(StringRef list) {
  auto names = llvm::map_to_vector(llvm::split(list, ','), [](StringRef x) { return x.trim(); });
  if (!list.empty() && llvm::is_contained(names, ""))
    return llvm::createStringError("the list of CPUs " + quote(list) + " has an empty name");
  return names;
}

/// `target`, with the vectors, tiles and microkernels of the CPU `tilesFor`.
llvm::Expected<Target> borrowTiles(const Target &target, StringRef tilesFor, StringRef triple) {
  llvm::Expected<Target> other = findCpuTarget(findPlatform(tilesFor, triple), tilesFor);
  if (!other)
    return other;
  // The instruction sets stay this CPU's, so that the code runs here.
  other->triple = target.triple;
  other->cpu = target.cpu;
  other->features = target.features;
  return other;
}

/// Says so if `names` has CPUs of both platforms, which LLVM would only report as an unknown name.
llvm::Error refuseMixedPlatforms(ArrayRef<StringRef> names) {
  llvm::SmallMapVector<StringRef, StringRef, 2> examples;
  for (StringRef name : names)
    if (StringRef platform = findPlatform(name, ""); !platform.empty())
      examples.try_emplace(platform, name);
  if (examples.size() < 2)
    return llvm::Error::success();
  return llvm::createStringError(
      formatv("a module's CPUs must have one platform, but {0} is for {1} and {2} for {3}",
              quote(examples.front().second), examples.front().first, quote(examples.back().second),
              examples.back().first)
          .str());
}

/// Sorts the targets by their number of instruction sets, and then moves one to the front: the
/// first with AVX2, since nearly any x86 machine has that, or else the last.
void sortTargets(MutableArrayRef<Target> targets) {
  std::ranges::sort(targets, {}, [](const Target &target) {
    return std::pair(llvm::popcount(getFeatureBits(target)), StringRef(target.cpu));
  });
  Target *usual = std::find_if(targets.begin(), targets.end() - 1,
                               [](const Target &target) { return target.hasFeature("avx2"); });
  std::rotate(targets.begin(), usual, usual + 1);
}

} // namespace

llvm::Expected<std::vector<Target>> findTargets(const CompileOptions &options) {
  SmallVector<StringRef> names, tiles;
  if (llvm::Error error = splitNames(options.cpu).moveInto(names))
    return error;
  if (llvm::Error error = splitNames(options.tilesFor).moveInto(tiles))
    return error;
  if (llvm::Error error = refuseMixedPlatforms(names))
    return error;
  if (!options.tilesFor.empty() && tiles.size() != names.size())
    return llvm::createStringError(
        formatv("the list of tiles must have one name for each CPU, which is {0}, but has {1}",
                names.size(), tiles.size())
            .str());

  std::vector<Target> targets;
  for (auto [position, name] : llvm::enumerate(names)) {
    llvm::Expected<Target> target =
        options.target == TargetOption::Cuda
            ? findGpuTarget(options.gpuArchitecture, options.triple, name)
            : findCpuTarget(options.triple, name);
    if (target && !options.tilesFor.empty())
      target = borrowTiles(*target, tiles[position], options.triple);
    if (!target)
      return target.takeError();
    if (std::ranges::count(targets, target->cpu, &Target::cpu) > 0)
      return llvm::createStringError("the list of CPUs " + quote(options.cpu) + " has " +
                                     quote(target->cpu) + " twice");
    targets.push_back(*target);
  }
  sortTargets(targets);
  return targets;
}

const Target &chooseCommonTarget(ArrayRef<Target> targets) {
  // For `pmaddubsw` a model is quantised to weights of 7 bits. Those are as fast on any other CPU,
  // and all must have the same codes to share them.
  const Target *found = std::ranges::find(targets, Dot::U8I8x2, &Target::byteDot);
  return found == targets.end() ? targets.front() : *found;
}

} // namespace dropforge
