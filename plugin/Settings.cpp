#include "plugin/Settings.h"

#include "lib/Support/Numbers.h"
#include "lib/Support/OptionTable.h"
#include "lib/Support/Text.h"

#include <stdexcept>

namespace dropforge::plugin {
namespace {

[[noreturn]] void refuse(const std::string &name, const std::string &value,
                         const std::string &expected) {
  throw std::runtime_error("Dropforge's option " + text::quote(name) + " must be " + expected +
                           ", but is " + text::quote(value));
}

/// Python's API writes a bool as "True" or "False".
std::optional<bool> toBool(const std::string &value) {
  if (value == "1" || value == "true" || value == "True" || value == "on")
    return true;
  if (value == "0" || value == "false" || value == "False" || value == "off")
    return false;
  return std::nullopt;
}

bool readSwitch(const std::string &name, const std::string &value) {
  std::optional<bool> isOn = toBool(value);
  if (!isOn)
    refuse(name, value, "1 or 0");
  return *isOn;
}

template <typename Number>
Number readCount(const std::string &name, const std::string &value) {
  std::optional<Number> number = fromText<Number>(value);
  if (!number || value.starts_with('-'))
    refuse(name, value, "a whole number");
  return *number;
}

void readChoice(OptionId option, auto &field, const std::string &value) {
  const OptionInfo &info = getOptionInfo(option);
  if (!setChoice(info, field, value))
    refuse(info.name, value, "one of " + text::list(info.getChoices()));
}

std::optional<CacheOptions> readCache(const std::string &value) {
  if (std::optional<bool> isOn = toBool(value))
    return *isOn ? std::optional(CacheOptions()) : std::nullopt;
  if (value.empty())
    refuse("cache", value, "a folder, 1 or 0");
  return CacheOptions{.folder = value};
}

/// Returns false if the compiler has no such option, or none that suits a part of a model.
bool setCompileOption(CompileOptions &options, const std::string &name, const std::string &value) {
  if (name == "cpu")
    options.cpu = value;
  else if (name == "fuse_dropout")
    options.fuseDropout = readSwitch(name, value);
  else if (name == "precision")
    readChoice(OptionId::precision, options.precision, value);
  else if (name == "quantize")
    readChoice(OptionId::quantize, options.quantize, value);
  else
    return false;
  return true;
}

} // namespace

void Settings::set(const std::string &name, const std::string &value) {
  if (setCompileOption(compile, name, value)) {
    compileArguments.insert(compileArguments.end(), {name, value});
  } else if (name == "cache") {
    cache = readCache(value);
  } else if (name == "claim_all") {
    claimsAll = readSwitch(name, value);
  } else if (name == "seed") {
    seed = readCount<uint64_t>(name, value);
  } else if (name == "threads") {
    threads = readCount<int>(name, value);
  } else {
    std::vector<std::string> known = {"cache",     "claim_all", "cpu",  "fuse_dropout",
                                      "precision", "quantize",  "seed", "threads"};
    throw std::runtime_error("Dropforge's provider has " +
                             text::describeUnknown("option", name, known));
  }
}

} // namespace dropforge::plugin
