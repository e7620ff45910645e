// A CSV file with a row for each update.

#ifndef DROPFORGE_TOOLS_TRAIN_METRICSFILE_H
#define DROPFORGE_TOOLS_TRAIN_METRICSFILE_H

#include <fstream>
#include <optional>
#include <string>

namespace dropforge {

class MetricsFile {
public:
  struct Row {
    uint64_t step, epoch;
    double learningRate;
    std::optional<double> loss;
    double seconds;
    /// Only the last row of an epoch has these.
    std::optional<double> validationLoss, validationAccuracy;
  };

  /// With an empty `path`, nothing is written. A resumed run keeps an existing file's rows up to
  /// step `keptSteps`, which is that of its checkpoint.
  MetricsFile(std::string path, uint64_t keptSteps);

  /// Whether the file at `path` starts with the header of a metrics file.
  static bool hasHeader(const std::string &path);

  /// Throws if the file's loss for the last kept step is not `lastLoss`, which shows that another
  /// run wrote the file.
  void requireOwn(double lastLoss) const;
  void add(const Row &row);

private:
  void open();

  std::string path;
  uint64_t keptSteps;
  std::ofstream file;
};

} // namespace dropforge

#endif
