#include "lib/Cache/Transcript.h"

#include "lib/Support/Text.h"

#include <algorithm>
#include <cstring>

namespace dropforge::cache {
namespace {

// The format is private to one build of the compiler, since that is part of the key. It is each
// value in turn, with a count before each string and list. One function lists a type's fields for
// both directions.

void transfer(auto &archive, auto &value) {
  using Value = std::remove_cvref_t<decltype(value)>;
  auto each = [&](auto &...fields) { (transfer(archive, fields), ...); };
  if constexpr (std::is_same_v<Value, Transcript>)
    each(value.result.messages, value.result.report, value.result.statistics, value.result.header,
         value.result.externalFiles, value.sourceName, value.weightsPath, value.spellings);
  else if constexpr (std::is_same_v<Value, Message>)
    each(value.severity, value.text, value.node, value.code, value.fixes);
  else if constexpr (std::is_base_of_v<OptionSetting, Value>)
    each(value.option, value.values);
  else if constexpr (std::is_same_v<Value, Transcript::Spelling>)
    each(value.setting, value.text);
  else if constexpr (std::is_scalar_v<Value>)
    archive.copy(&value, sizeof value);
  else if constexpr (std::is_same_v<Value, std::string>) {
    archive.count(value);
    archive.copy(value.data(), value.size());
  } else {
    archive.count(value);
    for (auto &item : value)
      transfer(archive, item);
  }
}

struct Writer {
  void copy(const void *data, size_t size) { bytes.append(static_cast<const char *>(data), size); }
  void count(const auto &list) {
    uint64_t size = list.size();
    copy(&size, sizeof size);
  }

  std::string bytes;
};

struct Reader {
  void copy(void *data, size_t size) {
    if (isValid &= size <= bytes.size(); !isValid)
      return;
    std::memcpy(data, bytes.data(), size);
    bytes.remove_prefix(size);
  }
  template <typename List>
  void count(List &list) {
    uint64_t size = 0;
    copy(&size, sizeof size);
    if (isValid &= size <= bytes.size(); !isValid)
      return;
    if constexpr (std::is_same_v<typename List::value_type, FixIt>)
      list.assign(size, FixIt(OptionId()));
    else
      list.resize(size);
  }

  std::string_view bytes;
  bool isValid = true;
};

using Replacements = std::vector<std::pair<std::string, std::string>>;

/// Makes one pass, in which the longest match wins, so that nothing is replaced twice.
std::string replaceAll(std::string_view text, const Replacements &replacements) {
  std::string result;
  while (!text.empty()) {
    const Replacements::value_type *best = nullptr;
    for (const auto &candidate : replacements)
      if (text.starts_with(candidate.first) &&
          candidate.first.size() > (best ? best->first.size() : 0))
        best = &candidate;
    result += best ? best->second : text.substr(0, 1);
    text.remove_prefix(best ? best->first.size() : 1);
  }
  return result;
}

} // namespace

std::optional<Transcript> Transcript::decode(std::string_view bytes) {
  Reader reader = {bytes};
  Transcript transcript;
  transfer(reader, transcript);
  return reader.isValid ? std::optional(std::move(transcript)) : std::nullopt;
}

std::string Transcript::encode() const {
  Writer writer;
  transfer(writer, *this);
  return writer.bytes;
}

std::optional<CompileResult> Transcript::reword(const std::string &newSourceName,
                                                const CompileOptions &options,
                                                const Hooks &hooks) const {
  Replacements replacements;
  for (const auto &[setting, text] : spellings)
    if (std::string own = hooks.spellOption(setting); own != text)
      replacements.emplace_back(text, own);
  std::string oldPrefix = text::printable(sourceName) + ": ",
              newPrefix = text::printable(newSourceName) + ": ";
  CompileResult reworded = result;
  for (Message &message : reworded.messages) {
    bool hasPrefix = message.text.starts_with(oldPrefix);
    std::string body = message.text.substr(hasPrefix ? oldPrefix.size() : 0);
    // A path may look like any other word, so it cannot safely be replaced.
    if (weightsPath != options.weights && body.find(text::printable(weightsPath)) != body.npos)
      return std::nullopt;
    message.text = (hasPrefix ? newPrefix : "") + replaceAll(body, replacements);
    if (message.severity == Message::Warning)
      reworded.warnings.push_back(message.text);
  }
  return reworded;
}

} // namespace dropforge::cache
