// The files of a training run, and the checks that keep it from destroying other work.

#ifndef DROPFORGE_TOOLS_TRAIN_OUTPUTFILES_H
#define DROPFORGE_TOOLS_TRAIN_OUTPUTFILES_H

#include <cstdint>
#include <string>
#include <vector>

namespace dropforge {

/// The paths that a run reads. One that it does not have is empty.
struct Inputs {
  std::string module, resumed;
  std::vector<std::string> data, validation;
};

/// The paths that a run writes. One that it does not have is empty.
struct Outputs {
  /// Whether the run ends by writing the trained model in some form.
  bool exports() const { return !exported.empty() || !adapterFolder.empty(); }

  std::string checkpoint, best, metrics, exported, trace;
  std::string adapterFolder;
  /// How often a checkpoint is written in addition to the end of each epoch. 0 means never.
  uint64_t stepsPerCheckpoint = 0;
  bool mayOverwrite = false;
};

/// Whether there is a file at `path` that is not empty, as one from `mktemp` is.
bool hasContents(const std::string &path);

/// The constructor throws if an output cannot be written, or would replace one of the run's other
/// files or the results of another run. While the object lives, it locks the checkpoints and the
/// metrics file against other runs on this machine.
class OutputLock {
public:
  OutputLock(const Outputs &outputs, const Inputs &inputs);

private:
  /// An advisory lock on a path, whose file need not exist.
  class Reservation {
  public:
    explicit Reservation(const std::string &path);
    Reservation(const Reservation &) = delete;
    ~Reservation();

  private:
    int folder = -1;
  };

  Reservation checkpoint, best, metrics;
};

} // namespace dropforge

#endif
