// Runs a grid: one block at a time, and each of its warps in turn up to the next barrier.

#include "test/cuda/stand_in/Ptx.h"
#include "test/cuda/stand_in/ptx/Machine.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

namespace standin::ptx {
namespace {

/// The order in which blocks, warps and lanes take their turns.
class Order {
public:
  explicit Order(unsigned launchCount) : random(launchCount + 1) {
    static constexpr std::array<std::string_view, 3> names = {"descending", "ascending",
                                                              "shuffled"};
    const char *chosen = std::getenv("STAND_IN_ORDER");
    name = chosen ? chosen : names[launchCount % names.size()];
    require(std::ranges::count(names, name) > 0, "STAND_IN_ORDER names no order");
  }

  std::vector<unsigned> arrange(unsigned count) {
    std::vector<unsigned> indices(count);
    std::iota(indices.begin(), indices.end(), 0);
    if (name == "descending")
      std::ranges::reverse(indices);
    else if (name == "shuffled")
      std::ranges::shuffle(indices, random);
    return indices;
  }

private:
  std::string_view name;
  std::minstd_rand random;
};

/// The lanes of a warp that are at one instruction.
struct Path {
  unsigned position;
  Mask lanes;
  bool isWaiting = false;
};

/// Runs a warp. When its lanes diverge, the path that is earliest in the code goes first, which
/// lets paths meet again at the end of a branch or loop.
class WarpRunner {
public:
  void start(Launch &launch, unsigned index, unsigned block, unsigned blocks, unsigned threads) {
    if (!getSpareFiles().empty()) {
      file = std::move(getSpareFiles().back());
      getSpareFiles().pop_back();
    }
    if (file.size() < launch.function.registerCount) {
      Lanes undefined;
      undefined.fill(garbage);
      file.resize(launch.function.registerCount, undefined);
    }
    warp = {.launch = &launch, .registers = file.data(), .firstThread = 32 * index};
    std::iota(file[ThreadId].begin(), file[ThreadId].end(), warp.firstThread);
    file[WarpId].fill(index);
    file[BlockId].fill(block);
    file[BlockSize].fill(threads);
    file[GridSize].fill(blocks);
    paths = {{0, live = allLanes}};
  }

  /// Runs until all lanes have exited or wait at one barrier, which it then returns.
  const Instruction *runToBarrier() {
    const Function &function = warp.launch->function;
    try {
      while (true) {
        auto next = std::ranges::find(paths, false, &Path::isWaiting);
        if (next == paths.end())
          break;
        Path path = *next;
        paths.erase(next);
        run(path);
      }
      if (paths.empty()) {
        getSpareFiles().push_back(std::move(file));
        return nullptr;
      }
      const Instruction &barrier = function.code[warp.position = paths[0].position];
      require(paths.size() == 1 && barrier.kind == Instruction::Barrier,
              "the threads of a warp do not all reach one shuffle or barrier");
      paths[0] = {paths[0].position + 1, live};
      return &barrier;
    } catch (const Violation &violation) {
      throw Violation(function.name + ": `" + function.code[warp.position].text +
                      "`: " + violation.what());
    }
  }

  bool isLive() const { return live != 0; }

private:
  /// The register files of warps that have exited. Their contents are as good as any garbage, and
  /// reusing them keeps a launch cheap.
  static std::vector<std::vector<Lanes>> &getSpareFiles() {
    static std::vector<std::vector<Lanes>> files;
    return files;
  }

  /// Adds a path, and keeps the paths sorted by position.
  void add(Path path) {
    if (path.lanes == 0)
      return;
    auto place = std::ranges::lower_bound(paths, path.position, {}, &Path::position);
    if (place != paths.end() && place->position == path.position)
      *place = {path.position, place->lanes | path.lanes};
    else
      paths.insert(place, path);
  }

  /// Whether all the live lanes that a collective names have reached it.
  bool haveAllArrived(const Instruction &collective) const {
    const Lanes &members = warp.read(*collective.operand);
    Mask named = 0, strangers = 0;
    forEachLane(warp.active, [&](unsigned lane) {
      named |= Mask(members[lane]);
      strangers |= ~Mask(members[lane]) & 1U << lane;
    });
    require(strangers == 0, "a lane takes part in a collective that does not name it");
    return (named & live & ~warp.active) == 0;
  }

  /// Runs a path until it branches, waits, exits, or reaches the next path.
  void run(Path path) {
    const Instruction *code = warp.launch->function.code.data();
    auto next = std::ranges::upper_bound(paths, path.position, {}, &Path::position);
    for (unsigned end = next == paths.end() ? ~0U : next->position; path.position != end;
         ++path.position) {
      const Instruction &instruction = code[warp.position = path.position];
      warp.active = path.lanes;
      if (instruction.guard) {
        warp.active = warp.test(*instruction.guard) ^ (instruction.negatesGuard ? path.lanes : 0);
        if (warp.active == 0)
          continue;
      }
      if (instruction.kind == Instruction::Plain ||
          (instruction.kind == Instruction::Collective && haveAllArrived(instruction))) {
        instruction.action(warp);
        continue;
      }
      add({path.position + 1, path.lanes & ~warp.active});
      return divert(instruction);
    }
    add(path);
  }

  /// Takes the active lanes through a branch or an exit, or makes them wait.
  void divert(const Instruction &instruction) {
    if (instruction.kind == Instruction::Exit) {
      live &= ~warp.active;
      // A collective may have been waiting for just these lanes.
      for (Path &path : paths)
        path.isWaiting = false;
    } else if (instruction.kind != Instruction::Branch) {
      add({warp.position, warp.active, true});
    } else if (!instruction.operand) {
      add({instruction.targets[0], warp.active});
    } else {
      forEachLane(warp.active, [&](unsigned lane) {
        auto index = uint32_t(warp.read(*instruction.operand)[lane]);
        require(index < instruction.targets.size(), "the index names no target");
        add({instruction.targets[index], 1U << lane});
      });
    }
  }

  Warp warp;
  std::vector<Lanes> file;
  std::vector<Path> paths;
  Mask live = 0;
};

/// Threads that have exited do not hold up a barrier. All others must wait at the same one.
void runBlock(Launch &launch, Order &order, std::vector<WarpRunner> &warps, unsigned block,
              unsigned blocks) {
  std::ranges::fill(launch.shared, char(0xff));
  if (launch.races)
    launch.races->startBlock(block);
  for (bool isFirst = true;; isFirst = false) {
    const Instruction *barrier = nullptr;
    for (unsigned index : order.arrange(warps.size())) {
      if (isFirst)
        warps[index].start(launch, index, block, blocks, 32 * warps.size());
      const Instruction *reached = warps[index].isLive() ? warps[index].runToBarrier() : nullptr;
      if (reached && barrier && reached != barrier)
        throw Violation(launch.function.name + ": `" + barrier->text +
                        "`: the warps of a block wait at different barriers");
      barrier = reached ? reached : barrier;
    }
    if (!barrier)
      return;
    if (launch.races)
      launch.races->passBarrier();
  }
}

} // namespace
} // namespace standin::ptx

namespace standin {

std::vector<uint64_t> Kernel::prepareLaunch(void *const *arguments, unsigned threads) const {
  if (threads > function->maxThreads ||
      (function->requiredThreads != 0 && threads != function->requiredThreads))
    throw Violation(function->name + ": the kernel was not compiled for blocks of " +
                    std::to_string(threads) + " threads");
  std::vector<uint64_t> words(function->argumentBytes / 8);
  for (const ptx::Variable &parameter : function->parameters)
    std::memcpy(&words[parameter.offset / 8], *arguments++, parameter.size);
  return words;
}

void Kernel::run(const std::vector<uint64_t> &arguments, unsigned blocks, unsigned threads) const {
  ptx::Order order(function->launchCount++);
  ptx::Launch launch = {*function, arguments, order.arrange(32)};
  if (function->faultOffset)
    launch.fault = arguments[*function->faultOffset / 8];
  launch.shared.resize(function->sharedBytes);
  launch.local.resize(function->localBytes * threads, char(0xff));
  if (getSetting("STAND_IN_RACES", 1))
    launch.races.emplace(*function);
  std::vector<ptx::WarpRunner> warps(threads / 32);
  for (unsigned block : order.arrange(blocks))
    ptx::runBlock(launch, order, warps, block, blocks);
}

} // namespace standin
