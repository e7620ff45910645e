#include "tools/Train/MetricsFile.h"

#include "lib/Support/Numbers.h"
#include "lib/Support/PendingFile.h"

#include <array>
#include <cstring>
#include <sstream>

namespace dropforge {

constexpr const char *header = "step,epoch,lr,loss,validation_loss,validation_accuracy,seconds";

bool MetricsFile::hasHeader(const std::string &path) {
  if (!std::filesystem::is_regular_file(path)) // Opening a pipe would wait for a writer.
    return false;
  std::string line;
  std::getline(std::ifstream(path), line);
  return line.find(header) != std::string::npos;
}

MetricsFile::MetricsFile(std::string path, uint64_t keptSteps)
    : path(std::move(path)), keptSteps(keptSteps) {}

void MetricsFile::requireOwn(double lastLoss) const {
  if (!std::filesystem::is_regular_file(path))
    return;
  std::ifstream old(path);
  for (std::string line; std::getline(old, line);) {
    std::array<std::string, 4> fields; // The step, the epoch, the learning rate and the loss.
    for (std::istringstream row(line); std::string &field : fields)
      std::getline(row, field, ',');
    // A kill may have cut the last line short.
    if (!old.eof() && fromText<uint64_t>(fields[0]) == keptSteps &&
        fromText<double>(fields[3]).value_or(lastLoss) != lastLoss)
      throw std::runtime_error(path + " has the metrics of another run, whose loss in step " +
                               fields[0] +
                               " is not the checkpoint's; choose another --metrics, or "
                               "add --overwrite");
  }
}

/// Replaces the file by its header and its kept rows. This waits for the first new row, so that a
/// run which is refused leaves an existing file alone.
void MetricsFile::open() {
  std::string kept = header + std::string("\n");
  if (keptSteps > 0 && std::filesystem::is_regular_file(path)) {
    std::ifstream old(path);
    for (std::string line; std::getline(old, line);)
      if (auto step = fromText<uint64_t>(line.substr(0, line.find(',')));
          step && *step <= keptSteps)
        kept += line + '\n';
  }
  writeDurably(path, [&](std::ostream &os) { os << kept; });
  file.open(path, std::ios::app);
}

void MetricsFile::add(const Row &row) {
  if (path.empty())
    return;
  if (!file.is_open())
    open();
  auto format = [](std::optional<double> number) { return number ? toText(*number) : ""; };
  file << row.step << ',' << row.epoch << ',' << toText(row.learningRate) << ',' << format(row.loss)
       << ',' << format(row.validationLoss) << ',' << format(row.validationAccuracy) << ','
       << row.seconds << '\n';
  if (!file.flush())
    throw std::runtime_error("cannot write " + path + ": " + std::strerror(errno));
}

} // namespace dropforge
