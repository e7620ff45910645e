#include "runtime/Execution/Session.h"

#include "runtime/Failure.h"

#include <cstring>

#include <unistd.h>

namespace dropforge::runtime {

Session::Session(std::shared_ptr<const Module> module, const DeviceOptions &options)
    : instance(std::move(module), options), main(instance, instance.getModule().getVariants()) {
  drawSeed();
}

void Session::loadCheckpoint(const std::string &path) {
  if (!instance.getModule().getRecipe())
    fail(DF_INVALID_ARGUMENT,
         "the module was compiled without a loss, so its weights are fixed; "
         "to use a checkpoint's, compile with ",
         fixIt(OptionId::weights));
  if constexpr (DROPFORGE_TRAINING)
    trainedWeights = loadTrainedWeights(instance, path);
  else
    fail(DF_FILE_FAILED,
         "this inference-only build cannot load a checkpoint; compile the model "
         "with ",
         fixIt(OptionId::weights));
}

void Session::drawSeed() {
  if (getentropy(&key.seed, sizeof key.seed) != 0)
    fail(DF_OUT_OF_RESOURCES, "the system gives no random seed: ", std::strerror(errno));
  key.step = 0;
  seedingPid = getpid();
}

void Session::setSeed(uint64_t seed, uint32_t stream) {
  key = {.seed = seed, .step = 0, .stream = stream};
  seedingPid.reset();
}

void Session::run(Tensors inputs, const OutputPlaces &places) {
  if (instance.getModule().getInfo().resource_count > 0 && seedingPid && *seedingPid != getpid())
    drawSeed();
  main.evaluate(inputs, key, places);
  ++key.step;
}

} // namespace dropforge::runtime
