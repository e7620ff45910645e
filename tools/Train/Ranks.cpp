#include "tools/Train/Ranks.h"

#include "tools/Common/CommandLine.h"

namespace dropforge {

void Ranks::run(const std::function<void()> &job) const {
  try {
    job();
  } catch (const std::exception &error) {
    bool othersKnow = df_communicator_leave(get(), describe(error).c_str(), nullptr) == DF_OK;
    if (othersKnow && !isFirst())
      throw ReportedElsewhere();
    throw;
  }
  DfError error;
  DfStatus status = df_communicator_leave(get(), nullptr, &error);
  if (status == DF_COMMUNICATION_FAILED || (status != DF_OK && isFirst()))
    throw std::runtime_error(error.message);
  if (status != DF_OK)
    throw ReportedElsewhere();
}

} // namespace dropforge
