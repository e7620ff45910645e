// ONNX Runtime's C++ API as a plugin uses it: through the table that the host passes in, with
// nothing linked.

#ifndef DROPFORGE_PLUGIN_ORT_H
#define DROPFORGE_PLUGIN_ORT_H

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

namespace dropforge::plugin {

/// Runs `action` for a callback of the C API, which no exception may leave.
OrtStatus *catchAsStatus(auto action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const Ort::Exception &error) {
    return Ort::GetApi().CreateStatus(error.GetOrtErrorCode(), error.what());
  } catch (const std::exception &error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

/// Writes to a session's log.
class Log {
public:
  explicit Log(const OrtLogger *logger) : logger(logger) {}

  void inform(const std::string &text) const { write(ORT_LOGGING_LEVEL_INFO, text); }
  void warn(const std::string &text) const { write(ORT_LOGGING_LEVEL_WARNING, text); }

private:
  void write(OrtLoggingLevel level, const std::string &text) const {
    Ort::Status ignored(
        Ort::GetApi().Logger_LogMessage(logger, level, text.c_str(), "dropforge", 0, "plugin"));
  }

  const OrtLogger *logger;
};

} // namespace dropforge::plugin

#endif
