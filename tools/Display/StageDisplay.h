// The progress of a long compilation, on standard error.

#ifndef DROPFORGE_TOOLS_DISPLAY_STAGEDISPLAY_H
#define DROPFORGE_TOOLS_DISPLAY_STAGEDISPLAY_H

#include "tools/Common/Terminal.h"

#include <condition_variable>
#include <mutex>
#include <thread>

namespace dropforge {

/// Shows the current stage from a thread of its own, for as long as it lives. A terminal gets a
/// status line after half a second. A file or a pipe gets a new line every ten seconds.
class StageDisplay {
public:
  explicit StageDisplay(std::string model);

  /// Takes a stage's name as `Hooks::onStage` gives it.
  void begin(std::string_view stage);

private:
  /// The body of the thread.
  void tick(const std::stop_token &stop);

  std::string model, activity;
  std::mutex mutex;
  std::jthread ticker;
};

} // namespace dropforge

#endif
