// What a compilation told its caller. An entry keeps it as its record, so that a hit can repeat it.

#ifndef DROPFORGE_LIB_CACHE_TRANSCRIPT_H
#define DROPFORGE_LIB_CACHE_TRANSCRIPT_H

#include "dropforge/Compiler.h"

namespace dropforge::cache {

/// A later caller may have the files elsewhere, and spell options in another way. So beside the
/// result, this says which words of the messages were the first caller's.
struct Transcript {
  /// A call of `Hooks::spellOption`, and what it gave.
  struct Spelling {
    OptionSetting setting = OptionId();
    std::string text;
  };

  /// Nothing if the bytes are malformed.
  static std::optional<Transcript> decode(std::string_view bytes);
  std::string encode() const;

  /// The result in the words of another caller. Nothing if it cannot be put so.
  std::optional<CompileResult> reword(const std::string &newSourceName,
                                      const CompileOptions &options, const Hooks &hooks) const;

  CompileResult result;
  std::string sourceName, weightsPath;
  std::vector<Spelling> spellings;
};

} // namespace dropforge::cache

#endif
