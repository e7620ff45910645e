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
    double rate;
    std::optional<double> loss;
    double seconds;
    /// In the last row of an epoch.
    std::optional<double> validationLoss, validationAccuracy;
  };

  /// With an empty `path` it writes nothing. A resumed run keeps the rows up to its checkpoint's.
  MetricsFile(std::string path, uint64_t keptSteps);

  /// Whether the file at `path` starts with the header of a metrics file.
  static bool hasHeader(const std::string &path);

  /// Fails if the last kept step has another loss, which shows that the file is another run's.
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
