// The files of a training run, and the checks that keep it from destroying other work.

#ifndef DROPFORGE_TOOLS_TRAIN_OUTPUTFILES_H
#define DROPFORGE_TOOLS_TRAIN_OUTPUTFILES_H

#include <cstdint>
#include <string>

namespace dropforge {

// A file that the run does not have is an empty path.
struct Inputs {
  std::string module, data, validation, resumed;
};

struct Outputs {
  std::string checkpoint, metrics, exported, trace;
  /// Beside the end of each epoch. 0 for never.
  uint64_t stepsPerCheckpoint = 0;
  bool mayOverwrite = false;
};

/// Fails before any work if an output cannot be written, or would replace one of the run's other
/// files or the results of another run. While it lives, a second run with the same outputs fails.
class OutputGuard {
public:
  OutputGuard(const Outputs &outputs, const Inputs &inputs);

private:
  class Reservation {
  public:
    explicit Reservation(const std::string &path);
    Reservation(const Reservation &) = delete;
    ~Reservation();

  private:
    int folder = -1;
  };

  Reservation checkpoint, metrics;
};

} // namespace dropforge

#endif
