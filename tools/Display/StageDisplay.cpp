#include "tools/Display/StageDisplay.h"

#include "lib/Support/Text.h"

#include <map>

namespace dropforge {

using namespace std::chrono_literals;

StageDisplay::StageDisplay(std::string model)
    : model(std::move(model)), ticker([this](const std::stop_token &stop) { tick(stop); }) {}

void StageDisplay::begin(std::string_view stage) {
  static const std::map<std::string_view, std::string_view> activities = {
      {"cache", "waiting for the cache"},
      {"import", "reading the model"},
      {"graph", "optimising the graph"},
      {"kernels", "generating kernels"},
      {"PTX", "generating PTX"},
      {"LLVM", "generating machine code"},
      {"link", "linking"}};
  std::scoped_lock lock(mutex);
  activity = activities.contains(stage) ? activities.at(stage) : stage;
}

void StageDisplay::tick(const std::stop_token &stop) {
  auto start = std::chrono::steady_clock::now();
  bool isLive = isTerminal(stderr);
  StatusLine status(stderr);
  std::condition_variable_any alarm;
  std::unique_lock lock(mutex);
  while (!alarm.wait_for(lock, stop, isLive ? 500ms : 10s, [&] { return stop.stop_requested(); })) {
    std::string line = "[" + std::to_string((std::chrono::steady_clock::now() - start) / 1s) +
                       " s] " + activity + ": " + text::printable(model);
    if (isLive)
      status.show(line);
    else
      std::fprintf(stderr, "dropforge-compile: %s\n", line.c_str());
  }
}

} // namespace dropforge
