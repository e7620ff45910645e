// The progress of a long compilation, on standard error.

#ifndef DROPFORGE_TOOLS_DISPLAY_STAGEDISPLAY_H
#define DROPFORGE_TOOLS_DISPLAY_STAGEDISPLAY_H

#include "tools/Common/Terminal.h"

#include <condition_variable>
#include <mutex>
#include <thread>

namespace dropforge {

/// A terminal gets one line, from half a second on. Anything else gets a line every ten seconds.
class StageDisplay {
public:
  explicit StageDisplay(std::string model);

  void begin(std::string_view stage);

private:
  void tick(const std::stop_token &stop);

  std::string model, activity;
  std::mutex mutex;
  std::jthread ticker;
};

} // namespace dropforge

#endif
