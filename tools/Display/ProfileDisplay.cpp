#include "tools/Display/ProfileDisplay.h"

#include "lib/Support/PendingFile.h"

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <vector>

namespace dropforge {

/// A kernel's throughput and its unit: GFLOP/s, or GB/s if it does so few operations for each byte
/// that memory bounds it.
static std::pair<double, const char *> getThroughput(const DfKernelProfile &kernel) {
  constexpr double operationsPerByte = 2;
  if (kernel.operations > operationsPerByte * kernel.bytes)
    return {1e-9 * kernel.operations / kernel.seconds, "GFLOP/s"};
  return {1e-9 * kernel.bytes / kernel.seconds, "GB/s"};
}

void printProfile(const DfSession *session, size_t runs) {
  constexpr size_t longestNodeList = 60;
  std::vector<DfKernelProfile> kernels;
  double total = 0;
  while (const DfKernelProfile *kernel = df_session_profile(session, kernels.size()))
    total += kernels.emplace_back(*kernel).seconds;
  std::erase_if(kernels, [](const DfKernelProfile &kernel) { return kernel.seconds == 0; });
  std::ranges::sort(kernels, std::greater(), &DfKernelProfile::seconds);

  std::printf("%10s %6s %7s %-7s  %-32s %s\n", "ms", "share", "rate", "", "kernel", "nodes");
  for (const DfKernelProfile &kernel : kernels) {
    std::string nodes = kernel.nodes;
    if (size_t cut = nodes.find(", ", longestNodeList); cut != std::string::npos)
      nodes.replace(cut, std::string::npos, ", ...");
    std::printf("%10.3f %5.1f%% ", 1e3 * kernel.seconds / double(runs),
                100 * kernel.seconds / total);
    if (auto [rate, unit] = getThroughput(kernel); rate > 0)
      std::printf("%7.1f %-7s", rate, unit);
    else
      std::printf("%15s", "");
    std::printf("  %-32s %s\n", kernel.kernel, nodes.c_str());
  }
  std::printf("%10.3f 100.0%%  in %zu kernels\n", 1e3 * total / double(runs), kernels.size());
}

void writeTrace(const DfSession *session, const std::string &path) {
  using nlohmann::json;
  json events = json::array();
  while (const DfKernelEvent *event = df_session_event(session, events.size())) {
    const DfKernelProfile &kernel = *df_session_profile(session, event->kernel);
    auto [rate, unit] = getThroughput(kernel);
    events.push_back({{"name", kernel.kernel},
                      {"ph", "X"},
                      {"ts", 1e6 * event->start},
                      {"dur", 1e6 * event->seconds},
                      {"pid", 1},
                      {"tid", 1},
                      {"args", {{"nodes", kernel.nodes}, {std::string("mean ") + unit, rate}}}});
  }
  writeDurably(path, [&](std::ostream &file) {
    file << json{{"traceEvents", events}}.dump(-1, ' ', false, json::error_handler_t::replace);
  });
}

} // namespace dropforge
