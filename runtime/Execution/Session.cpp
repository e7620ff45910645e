#include "runtime/Execution/Session.h"

#include "runtime/Failure.h"

#include <cstring>

#include <unistd.h>

namespace dropforge::runtime {

Session::Session(std::shared_ptr<const Module> module, const DeviceOptions &options)
    : firstLane(module, Device::open(*module, options)), module(std::move(module)) {
  callers.get(); // A run then allocates nothing.
  drawSeed();
}

void Session::loadCheckpoint(const std::string &path) {
  if (!module->getRecipe())
    fail(DF_INVALID_ARGUMENT,
         "the module was compiled without a loss, so its weights are fixed; "
         "to use a checkpoint's, compile with ",
         fixIt(OptionId::weights));
  if constexpr (DROPFORGE_TRAINING)
    trainedWeights = loadTrainedWeights(firstLane.instance, path);
  else
    fail(DF_FILE_FAILED,
         "this inference-only build cannot load a checkpoint; compile the model "
         "with ",
         fixIt(OptionId::weights));
}

void Session::borrowThreads(DfParallel parallel, int threads) {
  firstLane.instance.getDevice().borrowThreads(parallel, chooseThreadCount(threads));
  callers.get().lanes.clear(); // They have the old threads.
}

void Session::drawSeed() {
  if (getentropy(&key.seed, sizeof key.seed) != 0)
    fail(DF_OUT_OF_RESOURCES, "the system gives no random seed: ", std::strerror(errno));
  key.step = 0;
  seedingProcess = getForkDepth();
}

void Session::setSeed(uint64_t seed, uint32_t stream) {
  key = {.seed = seed, .step = 0, .stream = stream};
  seedingProcess.reset();
}

DfKey Session::takeKey() {
  std::scoped_lock lock(callers.get().mutex);
  if (seedingProcess && *seedingProcess != getForkDepth())
    drawSeed();
  DfKey taken = key;
  ++key.step;
  return taken;
}

void Session::returnKey(const DfKey &taken) {
  std::scoped_lock lock(callers.get().mutex);
  if (key.step == taken.step + 1)
    key.step = taken.step;
}

void Session::run(Lane &lane, Tensors inputs, const OutputPlaces &places) {
  DfKey taken = takeKey();
  try {
    lane.main.evaluate(inputs, taken, places);
  } catch (...) {
    returnKey(taken);
    throw;
  }
}

Lane::Claim Session::claimFirstLane() {
  if (Lane::Claim lane = firstLane.tryClaim())
    return lane;
  if (!module->getStates().empty())
    fail(DF_BUSY, "the session keeps state, and another caller is running it; give each sequence "
                  "a session of its own");
  fail(DF_BUSY, "another caller is running the session; only df_session_serve may overlap");
}

Lane::Claim Session::claimAnyLane() {
  if (Lane::Claim lane = firstLane.tryClaim())
    return lane;
  Callers &shared = callers.get();
  std::scoped_lock lock(shared.mutex);
  Lane::Claim lane;
  for (auto next = shared.lanes.begin(); !lane && next != shared.lanes.end(); ++next)
    lane = next->tryClaim();
  if (!lane)
    lane = shared.lanes.emplace_back(module, firstLane.instance.getDevice().openSibling(*module))
               .tryClaim();
  lane->instance.getState(DF_VALUE) = firstLane.instance.getState(DF_VALUE);
  return lane;
}

void Session::serve(const DfRequest &request, const std::function<void(Lane &)> &takeOutputs) {
  Cancellation cancellation(request.is_cancelled, request.context);
  const ModuleInstance &first = firstLane.instance;
  // A GPU's runs share one stream, and a profile's times must not overlap.
  bool takesTurns = module->isForGpu() || first.getProfile().isEnabled();
  bool hasState = !module->getStates().empty();
  std::optional<RunQueue::Turn> turn;
  if (hasState) {
    cancellation.check();
  } else {
    Callers &shared = callers.get();
    size_t cores = std::max<size_t>(shared.cores, first.getDevice().getThreadCount());
    turn.emplace(shared.queue, RunQueue::Limit{takesTurns ? 1 : cores, takesTurns}, cancellation);
  }
  Lane::Claim lane = hasState || takesTurns ? claimFirstLane() : claimAnyLane();

  OutputPlaces places = lane->adoptOutputs(request.binding);
  places.allocate = request.allocate_output;
  places.context = request.context;
  auto forget = [](Device *device) { device->cancellation = nullptr; };
  std::unique_ptr<Device, decltype(forget)> device(&lane->instance.getDevice(), forget);
  device->cancellation = request.is_cancelled ? &cancellation : nullptr;
  run(*lane, lane->adoptInputs(request.binding), places);
  takeOutputs(*lane);
}

} // namespace dropforge::runtime
